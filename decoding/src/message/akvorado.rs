//! The protobuf of Akvorado's inlet: one datagram to a message, with its sender and the second of its arrival.

use flowseer_schemas::Second;
use prost::Message;

use crate::datagram::{Datagram, Delivery, Tunnel};
use crate::{Address, Fault};

/// The fields of Akvorado's `RawFlow` that flowseer reads.
#[derive(Clone, PartialEq, Message)]
pub struct RawFlow {
    #[prost(int64, tag = "1")]
    pub time_received: i64,
    #[prost(bytes = "vec", tag = "2")]
    pub payload: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub source_address: Vec<u8>,
    #[prost(bool, tag = "4")]
    pub use_source_address: bool,
    #[prost(int64, tag = "7")]
    pub decapsulation_protocol: i64,
}

impl RawFlow {
    pub fn parse(payload: &[u8]) -> Result<Self, Fault> {
        Self::decode(payload)
            .map_err(|error| Fault::Invalid(format!("it is not Akvorado's protobuf: {error}")))
    }

    pub fn datagram(&self) -> Result<Datagram<'_>, Fault> {
        let exporter =
            Address::from_slice(&self.source_address).ok_or(Fault::Malformed("it has no source address"))?;
        let delivery = Delivery {
            port: 0,
            use_source_address: self.use_source_address,
            decapsulation: Tunnel::from_number(self.decapsulation_protocol),
        };
        Ok(Datagram {
            delivery,
            exporter,
            received: Second(self.time_received).start(),
            payload: &self.payload,
        })
    }
}
