//! NetFlow v5: a 24-byte header and records of 48 bytes in one fixed layout.

use flowseer_schemas::Second;

use super::times::from_uptimes;
use crate::datagram::wire::{Cursor, unsigned};
use crate::datagram::{Datagram, DomainId, Numbering, Protocol};
use crate::{Address, Fault, Flow, Sampling};

const RECORD: usize = 48;

pub(in crate::datagram) fn decode(datagram: Datagram<'_>, flows: &mut Vec<Flow>) -> Result<Numbering, Fault> {
    let mut header = Cursor::new(datagram.payload, "its header");
    let (_version, count, uptime) = (header.u16()?, header.u16()?, header.u32()?);
    let exported = Second(header.u32()?.into()).start() + i64::from(header.u32()? / 1_000_000);
    let (sequence, engine) = (header.u32()?, header.u16()?);
    // The top two bits give the sampling mode, which some routers leave at zero while they sample.
    let sampling_rate = Some(u32::from(header.u16()? & 0x3fff)).filter(|&rate| rate > 0);

    let mut body = Cursor::new(header.rest, "a record");
    let records = body.take(usize::from(count) * RECORD)?;
    if body.rest.iter().any(|&byte| byte != 0) {
        return Err(Fault::Malformed("there is more data than the header's record count says"));
    }
    for record in records.as_chunks::<RECORD>().0 {
        let u16_at = |offset: usize| unsigned(&record[offset..offset + 2]) as u16;
        let u32_at = |offset: usize| unsigned(&record[offset..offset + 4]) as u32;
        let (start, end) = from_uptimes(exported, Some(uptime), u32_at(24), u32_at(28));
        let interface_at = |offset| Some(u16_at(offset).into()).filter(|&index| index > 0);
        flows.push(Flow {
            exporter: datagram.exporter,
            received: datagram.received,
            exported: Some(exported),
            start: Some(start),
            end: Some(end),
            src_addr: Some(Address::v4(u32_at(0))),
            dst_addr: Some(Address::v4(u32_at(4))),
            src_port: Some(u16_at(32)),
            dst_port: Some(u16_at(34)),
            protocol: Some(record[38]),
            bytes: Some(u32_at(20).into()),
            packets: Some(u32_at(16).into()),
            sampling_rate,
            sampling: sampling_rate.map_or(Sampling::Unstated, |_| Sampling::Header),
            in_if: interface_at(12),
            out_if: interface_at(14),
            ..Flow::default()
        });
    }
    let domain = DomainId { exporter: datagram.exporter, protocol: Protocol::V5, number: engine.into() };
    Ok(Numbering { domain, exporter: datagram.exporter, sequence, step: Some(count.into()) })
}
