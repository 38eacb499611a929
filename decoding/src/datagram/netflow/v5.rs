//! NetFlow v5: a 24-byte header and records of 48 bytes in one fixed layout.

use flowseer_schemas::Second;

use super::times::from_uptimes;
use crate::datagram::wire::{Cursor, unsigned};
use crate::datagram::{Datagram, DomainId, Numbering, Protocol, sender};
use crate::{Address, Fault, FlowColumns, Sampling};

const RECORD: usize = 48;

pub(in crate::datagram) fn decode(
    datagram: Datagram<'_>,
    flows: &mut FlowColumns,
    identify: impl FnOnce(DomainId, u32) -> DomainId,
) -> Result<Numbering, Fault> {
    let mut header = Cursor::new(datagram.payload, "its header");
    let _version = header.u16()?;
    let count = header.u16()?;
    let uptime = header.u32()?;
    let exported = Second(header.u32()?.into()).start() + i64::from(header.u32()? / 1_000_000);
    let sequence = header.u32()?;
    let engine = header.u16()?;
    // The top two bits give the sampling mode, which some routers leave at zero while they sample.
    let sampling_rate = Some(u32::from(header.u16()? & 0x3fff)).filter(|&rate| rate > 0);

    let mut body = Cursor::new(header.rest, "a record");
    let records = body.take(usize::from(count) * RECORD)?;
    if body.rest.iter().any(|&byte| byte != 0) {
        return Err(Fault::Malformed("there is more data than the header's record count says"));
    }
    let records = records.as_chunks::<RECORD>().0;
    let domain = identify(
        DomainId { exporter: datagram.exporter, protocol: Protocol::V5, number: engine.into(), process: 0 },
        sequence,
    );
    let first = flows.add_run(records.len(), sender(domain), datagram.received, Some(exported));
    let field = |offset: usize, length: usize| {
        records.iter().map(move |record| unsigned(&record[offset..offset + length]))
    };
    let times = || {
        field(24, 4)
            .zip(field(28, 4))
            .map(|(start, end)| from_uptimes(exported, Some(uptime), start as u32, end as u32))
    };
    flows.start.fill(first, times().map(|(start, _)| Some(start)));
    flows.end.fill(first, times().map(|(_, end)| Some(end)));
    flows.src_addr.fill(first, field(0, 4).map(|bits| Some(Address::v4(bits as u32))));
    flows.dst_addr.fill(first, field(4, 4).map(|bits| Some(Address::v4(bits as u32))));
    flows.in_if.fill(first, field(12, 2).map(|index| (index > 0).then_some(index as u32)));
    flows.out_if.fill(first, field(14, 2).map(|index| (index > 0).then_some(index as u32)));
    flows.packets.fill(first, field(16, 4).map(Some));
    flows.bytes.fill(first, field(20, 4).map(Some));
    flows.src_port.fill(first, field(32, 2).map(|port| Some(port as u16)));
    flows.dst_port.fill(first, field(34, 2).map(|port| Some(port as u16)));
    flows.protocol.fill(first, field(38, 1).map(|protocol| Some(protocol as u8)));
    if sampling_rate.is_some() {
        flows.sampling_rate.fill(first, records.iter().map(|_| sampling_rate));
        flows.sampling.fill(first, records.iter().map(|_| Some(Sampling::Header)));
    }

    Ok(Numbering {
        domain,
        exporter: datagram.exporter,
        sequence,
        step: Some(count.into()),
        has_held: false,
        uptime,
    })
}
