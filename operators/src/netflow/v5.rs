//! NetFlow v5: a 24-byte header and records of 48 bytes in one fixed layout.

use flowseer_schemas::Second;

use super::wire::{Cursor, unsigned, uptime_difference};
use super::{Datagram, Fault};
use crate::flow::{Address, Flow, FlowColumns};

const RECORD: usize = 48;

pub fn decode(datagram: Datagram<'_>, flows: &mut FlowColumns) -> Result<(), Fault> {
    let mut header = Cursor::new(datagram.payload, "its header");
    let (_version, count, uptime) = (header.u16()?, header.u16()?, header.u32()?);
    let exported = Second(header.u32()?.into()).start() + i64::from(header.u32()? / 1_000_000);
    let (_sequence, _engine) = (header.u32()?, header.u16()?);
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
        let time_at = |offset| exported + uptime_difference(uptime, u32_at(offset));
        flows.push(&Flow {
            exporter: datagram.exporter,
            received: datagram.received,
            exported,
            start: time_at(24),
            end: time_at(28),
            src_addr: Some(Address::v4(u32_at(0))),
            dst_addr: Some(Address::v4(u32_at(4))),
            src_port: Some(u16_at(32)),
            dst_port: Some(u16_at(34)),
            protocol: Some(record[38]),
            bytes: Some(u32_at(20).into()),
            packets: Some(u32_at(16).into()),
            sampling_rate,
        });
    }
    Ok(())
}
