//! The protobuf of goflow2 v2: one flow to a message, with or without its length in front.

use flowseer_schemas::Millis;
use prost::Message;
use prost::encoding::decode_varint;

use crate::{Address, Direction, Fault, Flow, Sampling};

/// The fields of goflow2's `FlowMessage` that flowseer reads.
#[derive(Clone, PartialEq, Message)]
pub struct FlowMessage {
    #[prost(uint32, tag = "1")]
    pub kind: u32,
    #[prost(uint64, tag = "3")]
    pub sampling_rate: u64,
    #[prost(bytes = "vec", tag = "6")]
    pub src_addr: Vec<u8>,
    #[prost(bytes = "vec", tag = "7")]
    pub dst_addr: Vec<u8>,
    #[prost(uint64, tag = "9")]
    pub bytes: u64,
    #[prost(uint64, tag = "10")]
    pub packets: u64,
    #[prost(bytes = "vec", tag = "11")]
    pub sampler_address: Vec<u8>,
    #[prost(uint32, tag = "18")]
    pub in_if: u32,
    #[prost(uint32, tag = "19")]
    pub out_if: u32,
    #[prost(uint32, tag = "20")]
    pub proto: u32,
    #[prost(uint32, tag = "21")]
    pub src_port: u32,
    #[prost(uint32, tag = "22")]
    pub dst_port: u32,
    /// Only with a mapping file.
    #[prost(uint64, optional, tag = "42")]
    pub flow_direction: Option<u64>,
    #[prost(uint64, tag = "110")]
    pub time_received_ns: u64,
    #[prost(uint64, tag = "111")]
    pub time_flow_start_ns: u64,
    #[prost(uint64, tag = "112")]
    pub time_flow_end_ns: u64,
}

/// The message without its length, if it has one in front. Every message starts with its field 1.
pub(super) fn unframed(payload: &[u8]) -> &[u8] {
    let mut rest = payload;
    match decode_varint(&mut rest) {
        Ok(length) if length == rest.len() as u64 && rest.first() == Some(&0x08) => rest,
        _ => payload,
    }
}

/// `written` is the Kafka timestamp.
pub fn flow(payload: &[u8], written: Millis) -> Result<Flow, Fault> {
    let message = FlowMessage::decode(unframed(payload))
        .map_err(|error| Fault::Invalid(format!("it is not goflow2's protobuf: {error}")))?;
    let time = |nanos: u64| (nanos > 0).then_some(Millis((nanos / 1_000_000) as i64));
    let address = |bytes: &[u8]| match bytes {
        [] => Ok(None),
        _ => Address::from_slice(bytes)
            .map(Some)
            .ok_or(Fault::Malformed("an address has neither 4 nor 16 bytes")),
    };
    let sampling_rate =
        (message.sampling_rate > 0).then(|| message.sampling_rate.try_into().unwrap_or(u32::MAX));
    Ok(Flow {
        exporter: address(&message.sampler_address)?.unwrap_or_default(),
        received: time(message.time_received_ns).unwrap_or(written),
        start: time(message.time_flow_start_ns),
        end: time(message.time_flow_end_ns),
        src_addr: address(&message.src_addr)?,
        dst_addr: address(&message.dst_addr)?,
        src_port: message.src_port.try_into().ok(),
        dst_port: message.dst_port.try_into().ok(),
        protocol: message.proto.try_into().ok(),
        bytes: Some(message.bytes),
        packets: Some(message.packets),
        sampling_rate,
        sampling: sampling_rate.map_or(Sampling::Unstated, |_| Sampling::Record),
        direction: message.flow_direction.and_then(Direction::from_number),
        in_if: (message.in_if > 0).then_some(message.in_if),
        out_if: (message.out_if > 0).then_some(message.out_if),
        ..Flow::default()
    })
}
