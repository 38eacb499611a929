//! Puts fragmented IP packets together again, in whatever order their fragments were captured.

use std::collections::BTreeMap;

use etherparse::defrag::IpDefragBuf;
use etherparse::{IpNumber, Ipv6ExtensionSlice, LaxNetSlice};
use flowseer_schemas::{Millis, Second};

use crate::Address;
use crate::packet::IpPacket;

const MAX_UNFINISHED: usize = 1_024;
/// As long as Linux waits. Later, the same identification may be another packet's.
const PATIENCE_MILLIS: i64 = 30 * Second::MILLIS;

struct Unfinished {
    first_number: u64,
    since: Millis,
    buffer: IpDefragBuf,
}

/// By source, destination and identification.
#[derive(Default)]
pub struct Fragments(BTreeMap<(Address, Address, u32), Unfinished>);

impl Fragments {
    /// The whole payload, once this fragment completes it.
    pub fn add(
        &mut self,
        packet: &IpPacket<'_>,
        number: u64,
        time: Millis,
    ) -> Result<Option<Vec<u8>>, String> {
        let place = match &packet.net {
            LaxNetSlice::Ipv4(ip) => {
                let header = ip.header();
                Some((header.identification().into(), header.fragments_offset(), header.more_fragments()))
            }
            LaxNetSlice::Ipv6(ip) => {
                ip.extensions().clone().into_iter().find_map(|extension| match extension {
                    Ipv6ExtensionSlice::Fragment(header) => {
                        Some((header.identification(), header.fragment_offset(), header.more_fragments()))
                    }
                    _ => None,
                })
            }
            LaxNetSlice::Arp(_) => None,
        };
        let (identification, offset, more) = place.ok_or("its fragment header is damaged")?;
        let key = (packet.source, packet.destination, identification);
        if self.0.len() >= MAX_UNFINISHED && !self.0.contains_key(&key) {
            return Err(format!("past the limit of {MAX_UNFINISHED} unfinished IP packets"));
        }
        let Unfinished { buffer, .. } = self.0.entry(key).or_insert_with(|| Unfinished {
            first_number: number,
            since: time,
            buffer: IpDefragBuf::new(IpNumber::UDP, Vec::new(), Vec::new()),
        });
        buffer
            .add(offset, more, packet.payload.payload)
            .map_err(|error| format!("the IP fragment does not fit: {error}"))?;
        let whole = buffer.is_complete();
        Ok(whole.then(|| self.0.remove(&key)).flatten().map(|done| done.buffer.take_bufs().0))
    }

    /// Forgets the packets that have waited too long at `now`, or all. Returns the number of each one's first fragment.
    pub fn give_up(&mut self, now: Option<Millis>) -> Vec<u64> {
        let overdue =
            self.0.extract_if(.., |_, packet| now.is_none_or(|now| now - packet.since > PATIENCE_MILLIS));
        overdue.map(|(_, packet)| packet.first_number).collect()
    }
}
