//! What a data record means: which of its elements give the addresses, the counters and the sampling rate.

use super::element::Element::{self, *};
use crate::{Address, Counts, Direction};

const FLOW_CREATED: u64 = 1;
const FLOW_DELETED: u64 = 2;
const FLOW_UPDATED: u64 = 5;
const END_OF_FLOW_DETECTED: u64 = 3;
/// To each packet, by a tunnel with encryption.
const MAX_ADDED_HEADERS: f64 = 100.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    pub offset: u32,
    /// The bits to drop from the 8 bytes at that offset, which leaves the number.
    pub surplus_bits: u32,
}

/// The records of one data set, each of the same length.
#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub elements: u64,
    pub slots: &'a [Slot; Element::COUNT],
    pub bytes: &'a [u8],
    pub length: usize,
    pub count: usize,
}

impl<'a> Records<'a> {
    #[inline(always)]
    pub fn iter(self) -> impl ExactSizeIterator<Item = Record<'a>> {
        self.with(self.elements)
    }

    /// Records that show only these of their elements. Given a constant, the compiler drops the code for all others.
    #[inline(always)]
    pub fn with(self, elements: u64) -> impl ExactSizeIterator<Item = Record<'a>> {
        (0..self.count).map(move |row| Record {
            elements,
            slots: self.slots,
            bytes: &self.bytes[row * self.length..],
        })
    }

    /// One element of all records, if their template has it.
    #[inline(always)]
    pub fn numbers(self, element: Element) -> Option<impl Iterator<Item = u64>> {
        let Slot { offset, surplus_bits } = self.slots[element as usize];
        let number = move |row: usize| {
            let start = offset as usize + row * self.length;
            u64::from_be_bytes(self.bytes[start..start + 8].try_into().unwrap_or_default()) >> surplus_bits
        };
        (self.elements & element.bit() != 0).then(|| (0..self.count).map(number))
    }
}

/// What a record without the usual byte counter counts.
#[derive(Default)]
pub struct OtherCounters {
    pub bytes: Option<u64>,
    pub reverse_bytes: Option<u64>,
    pub packets: Option<u64>,
    pub flows: Option<u32>,
    pub counts: Counts,
    pub flow_id: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub elements: u64,
    pub slots: &'a [Slot; Element::COUNT],
    pub bytes: &'a [u8],
}

// All of this is inlined, so that the compiler drops what a template cannot have.
impl Record<'_> {
    #[inline(always)]
    fn load<const N: usize>(self, element: Element) -> Option<[u8; N]> {
        let offset =
            (self.elements & element.bit() != 0).then_some(self.slots[element as usize].offset as usize)?;
        self.bytes.get(offset..offset + N)?.try_into().ok()
    }

    #[inline(always)]
    pub fn number(self, element: Element) -> Option<u64> {
        Some(u64::from_be_bytes(self.load(element)?) >> self.slots[element as usize].surplus_bits)
    }

    #[inline(always)]
    pub fn non_zero(self, element: Element) -> Option<u64> {
        self.number(element).filter(|&value| value != 0)
    }

    #[inline(always)]
    fn v4(self, element: Element) -> Option<Address> {
        Some(Address::v4(u32::from_be_bytes(self.load(element)?)))
    }

    #[inline(always)]
    fn v6(self, element: Element) -> Option<Address> {
        Some(Address::from_bits(u128::from_be_bytes(self.load(element)?)))
    }

    #[inline(always)]
    pub fn direction(self) -> Option<Direction> {
        self.number(FlowDirection).and_then(Direction::from_number)
    }

    pub fn nat_dst_addr(self) -> Option<Address> {
        self.v4(NatDstV4).and_then(Address::specified).or(self.v6(NatDstV6).and_then(Address::specified))
    }

    pub fn flows(self) -> Option<u32> {
        self.non_zero(Flows).map(|flows| flows.try_into().unwrap_or(u32::MAX))
    }

    /// Whether element 23 cannot count the packets of element 1 as they left, and so counts the replies.
    ///
    /// A router adds headers, drops packets and copies multicast. It neither makes much more of unicast, nor much
    /// smaller packets.
    pub fn shows_reverse_bytes(self) -> bool {
        let (Some(bytes), Some(other)) = (self.non_zero(Bytes), self.non_zero(PostBytes)) else {
            return false;
        };
        let is_unicast = self
            .addresses()
            .1
            .is_some_and(|address| !address.ip().is_multicast() && address.bits() as u8 != 0xff);
        let packets = self.non_zero(Packets);
        let headers = MAX_ADDED_HEADERS * packets.unwrap_or(bytes / 64) as f64;
        let sizes = packets
            .zip(self.non_zero(PostPackets))
            .map(|(packets, others)| (bytes / packets, other / others));
        (is_unicast && other as f64 > 1.25 * bytes as f64 + headers)
            || sizes.is_some_and(|(size, other)| other < size / 4)
    }

    /// For templates without the usual counter. Firewalls that do send it mean a delta by it, whatever the event.
    pub fn other_counters(self) -> OtherCounters {
        let mut flow = OtherCounters {
            reverse_bytes: self.number(ReverseBytes),
            flows: self.flows(),
            ..Default::default()
        };
        let event = self.number(FirewallEvent);
        flow.packets =
            [Packets, TotalPackets, InitiatorPackets, PostPackets].into_iter().find_map(|e| self.number(e));
        if let total @ Some(_) = self.number(TotalBytes) {
            let ended = event == Some(FLOW_DELETED) || self.number(EndReason) == Some(END_OF_FLOW_DETECTED);
            (flow.bytes, flow.reverse_bytes) = (total, self.number(ReverseTotalBytes));
            flow.counts = if ended { Counts::Final } else { Counts::Total };
            // The start as it was sent, since a time worked out from an uptime varies by a second.
            flow.flow_id =
                [StartMillis, StartNtp, StartSeconds, StartUptime].into_iter().find_map(|e| self.non_zero(e));
        } else if let sent @ Some(_) = self.number(InitiatorBytes) {
            (flow.bytes, flow.reverse_bytes) = (sent, self.number(ResponderBytes));
            flow.counts = match event {
                Some(FLOW_CREATED | FLOW_UPDATED) => Counts::Update,
                Some(FLOW_DELETED) => Counts::Final,
                _ => Counts::Delta,
            };
            flow.flow_id = self.number(FlowId);
        } else {
            flow.bytes = self.number(FrameBytes).or(self.number(PostBytes));
        }
        // A connection counts once, when it ends.
        if matches!(event, Some(FLOW_CREATED | FLOW_UPDATED)) {
            flow.flows = Some(0);
        }
        flow
    }

    /// A template may hold both families, with zeros in the one that a record does not use.
    #[inline(always)]
    pub fn addresses(self) -> (Option<Address>, Option<Address>) {
        let v4 = (self.v4(SrcV4), self.v4(DstV4));
        if v4.0.and_then(Address::specified).or(v4.1.and_then(Address::specified)).is_some() {
            return v4;
        }
        match (self.v6(SrcV6), self.v6(DstV6), self.v4(StationV4)) {
            // A wireless controller names only its client.
            (None, None, station @ Some(_)) if self.direction() == Some(Direction::Egress) => (None, station),
            (None, None, station @ Some(_)) => (station, None),
            (None, None, None) => v4,
            (src, dst, _) => (src, dst),
        }
    }

    /// One packet in how many, if the record says so (RFC 5477, section 8.2).
    #[inline(always)]
    pub fn sampling_rate(self) -> Option<u32> {
        let ratio = |all: u64, taken: u64| all.saturating_add(taken / 2) / taken;
        let rate = if let (Some(size), Some(population)) =
            (self.non_zero(SampleSize), self.non_zero(SamplePopulation))
        {
            ratio(population, size)
        } else if let (Some(taken), Some(skipped)) = (self.non_zero(PacketInterval), self.number(PacketSpace))
        {
            ratio(taken.saturating_add(skipped), taken)
        } else if let Some(bits) = self.non_zero(SamplingProbability) {
            let probability =
                u32::try_from(bits).map_or(f64::from_bits(bits), |bits| f32::from_bits(bits).into());
            probability.recip().round() as u64
        } else {
            self.non_zero(RandomInterval)
                .or(self.non_zero(SamplingInterval))
                .map(in_network_order)
                .or(self.non_zero(PacketInterval))?
        };
        u32::try_from(rate).ok().filter(|&rate| rate > 0)
    }
}

/// Some exporters write these elements with their bytes reversed, so that 1,024 becomes 262,144. The routers that use
/// them sample one in 65,536 at the least.
fn in_network_order(rate: u64) -> u64 {
    match u32::try_from(rate) {
        Ok(rate @ 0x1_0001..) if rate as u16 == 0 => rate.swap_bytes().into(),
        _ => rate,
    }
}
