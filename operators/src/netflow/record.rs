//! What a data record means: which of its elements give the addresses, counters, times and sampling rate.

use flowseer_schemas::{Millis, Second};

use super::element::Element::{self, *};
use super::message::Header;
use super::template::Template;
use super::wire::{unsigned, uptime_difference};
use crate::flow::{Address, Flow};

const NTP_TO_UNIX_SECONDS: u32 = 2_208_988_800;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub template: &'a Template,
    pub bytes: &'a [u8],
}

impl Record<'_> {
    #[inline]
    pub fn number(self, element: Element) -> Option<u64> {
        self.template.bytes(element, self.bytes).map(unsigned)
    }

    #[inline]
    fn non_zero(self, element: Element) -> Option<u64> {
        self.number(element).filter(|&value| value != 0)
    }

    #[inline]
    pub fn flow(self, header: &Header, boot: Option<Millis>, sampling_rate: Option<u32>) -> Flow {
        let (src_addr, dst_addr) = self.addresses();
        let (start, end) = self.times(header, boot);
        Flow {
            exporter: header.exporter,
            received: header.received,
            exported: header.exported,
            start,
            end,
            src_addr,
            dst_addr,
            src_port: self.number(SrcPort).map(|port| port as u16),
            dst_port: self.number(DstPort).map(|port| port as u16),
            protocol: self.number(Protocol).map(|protocol| protocol as u8),
            bytes: self.counter(Bytes, OutBytes),
            packets: self.counter(Packets, OutPackets),
            sampling_rate,
        }
    }

    /// The "out" counters repeat the others, are zero, or stand in for them. They never add to them.
    #[inline]
    fn counter(self, element: Element, out: Element) -> Option<u64> {
        match self.number(element) {
            stated @ (None | Some(0)) => self.number(out).or(stated),
            stated => stated,
        }
    }

    /// A template may hold both families, with zeros in the one that a record does not use.
    #[inline]
    fn addresses(self) -> (Option<Address>, Option<Address>) {
        let v4 = (self.number(SrcV4), self.number(DstV4));
        if v4.0.unwrap_or(0) | v4.1.unwrap_or(0) == 0 {
            let v6 = |element| self.template.bytes(element, self.bytes)?.try_into().ok().map(Address);
            if let addresses @ ((Some(_), _) | (_, Some(_))) = (v6(SrcV6), v6(DstV6)) {
                return addresses;
            }
        }
        let address = |bits: u64| Address::v4(bits as u32);
        (v4.0.map(address), v4.1.map(address))
    }

    pub fn boot(self) -> Option<Millis> {
        self.non_zero(BootMillis).map(|millis| Millis(millis as i64))
    }

    /// Absolute times come first, then uptimes. Failing both, the flow ends when it was exported.
    #[inline]
    fn times(self, header: &Header, boot: Option<Millis>) -> (Millis, Millis) {
        let exported = header.exported;
        let mut start = self.absolute_time([StartMillis, StartNtp, StartSeconds, StartMicrosAgo], exported);
        let mut end = self.absolute_time([EndMillis, EndNtp, EndSeconds, EndMicrosAgo], exported);
        if start.is_none() && end.is_none() {
            let (first, last) = (self.number(StartUptime), self.number(EndUptime));
            let uptime = header.uptime.or_else(|| self.boot().or(boot).map(|boot| (exported - boot) as u32));
            if let Some(uptime) = uptime.or(last.map(|last| last as u32)) {
                let time = |reading: u64| exported + uptime_difference(uptime, reading as u32);
                (start, end) = (first.map(time), last.map(time));
            }
        }
        if let (Some(start), Some(end)) = (start, end) {
            return (start, end);
        }
        let duration = self.number(DurationMillis).map(|millis| i64::from(millis as u32));
        let end = end.or_else(|| Some(start? + duration?)).unwrap_or(exported);
        (start.unwrap_or(end - duration.unwrap_or(0)), end)
    }

    #[inline]
    fn absolute_time(
        self,
        [millis, ntp, seconds, micros_ago]: [Element; 4],
        exported: Millis,
    ) -> Option<Millis> {
        if let Some(millis) = self.non_zero(millis) {
            Some(Millis(millis as i64))
        } else if let Some(ntp) = self.non_zero(ntp) {
            // Wrapping carries the date across the end of NTP's era in 2036.
            let second = Second(((ntp >> 32) as u32).wrapping_sub(NTP_TO_UNIX_SECONDS).into());
            Some(second.start() + (((ntp & 0xffff_ffff) * 1_000) >> 32) as i64)
        } else if let Some(seconds) = self.non_zero(seconds) {
            Some(Second(seconds as i64).start())
        } else {
            self.number(micros_ago).map(|micros| exported - (micros / 1_000) as i64)
        }
    }

    /// One packet in how many, if the record says so (RFC 5477, section 8.2).
    #[inline]
    pub fn sampling_rate(self) -> Option<u32> {
        let ratio = |all: u64, taken: u64| all.saturating_add(taken / 2) / taken;
        let rate = if let (Some(size), Some(population)) =
            (self.non_zero(SampleSize), self.non_zero(SamplePopulation))
        {
            ratio(population, size)
        } else if let (Some(taken), Some(skipped)) = (self.non_zero(PacketInterval), self.number(PacketSpace))
        {
            ratio(taken.saturating_add(skipped), taken)
        } else {
            self.non_zero(SamplingInterval).or(self.non_zero(PacketInterval))?
        };
        u32::try_from(rate).ok().filter(|&rate| rate > 0)
    }
}
