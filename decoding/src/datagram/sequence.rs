//! Follows a domain's sequence numbers, which show what was sent and never received.

use serde::{Deserialize, Serialize};

use super::Protocol;

/// A longer jump is an exporter that started counting anew.
const MAX_GAP: i32 = 1 << 24;
const MAX_REORDERING: i32 = 4_096;

/// A break in the sequence. Amounts below zero take back a gap, when what it skipped comes after all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slip {
    pub gaps: i64,
    /// v9 and sFlow number their datagrams.
    pub datagrams: i64,
    /// v5 and IPFIX number their records.
    pub records: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Sequence {
    last: u32,
    expected: Option<u32>,
    /// What the latest gap still lacks.
    owed: u32,
}

impl Sequence {
    pub(super) fn follow(&mut self, protocol: Protocol, number: u32, step: Option<u32>) -> Option<Slip> {
        let counts_records = matches!(protocol, Protocol::V5 | Protocol::Ipfix);
        let slip = |gaps: i64, missed: i64| match counts_records {
            true => Slip { gaps, records: missed, datagrams: 0 },
            false => Slip { gaps, datagrams: missed, records: 0 },
        };
        let ahead = self.expected.map_or(0, |expected| number.wrapping_sub(expected) as i32);
        // Some exporters, softflowd among them, include a datagram's own records in its number.
        let counts_itself = counts_records && Some(number.wrapping_sub(self.last)) == step;
        if let Some(step) = step.filter(|&step| step <= self.owed && self.owed > 0)
            && (-MAX_REORDERING..0).contains(&ahead)
            && !counts_itself
        {
            self.owed -= step;
            return Some(slip(-i64::from(self.owed == 0), -i64::from(step)));
        }
        (self.last, self.expected) = (number, step.map(|step| number.wrapping_add(step)));
        if ahead == 0 || counts_itself {
            return None;
        }
        self.owed = if (1..MAX_GAP).contains(&ahead) { ahead as u32 } else { 0 };
        (self.owed > 0).then(|| slip(1, ahead.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gaps, and what they lack in all.
    fn missed(protocol: Protocol, datagrams: &[(u32, u32)]) -> (i64, i64) {
        let mut sequence = Sequence::default();
        let slips =
            datagrams.iter().filter_map(|&(number, step)| sequence.follow(protocol, number, Some(step)));
        slips.fold((0, 0), |(gaps, all), slip| (gaps + slip.gaps, all + slip.datagrams + slip.records))
    }

    #[test]
    fn losses_count_and_reordering_wrapping_and_restarts_do_not() {
        let datagrams =
            |numbers: &[u32]| missed(Protocol::V9, &Vec::from_iter(numbers.iter().map(|&n| (n, 1))));
        assert_eq!(datagrams(&[7, 8, 11, 12, 14]), (2, 3));
        assert_eq!(datagrams(&[7, 10, 8, 9, 11]), (0, 0));
        assert_eq!(datagrams(&[u32::MAX, 0, 1, 1, 2]), (0, 0));
        assert_eq!(datagrams(&[900, 901, 0, 1]), (0, 0));
        assert_eq!(datagrams(&[3_000_000_000, 0, 1]), (0, 0));
        assert_eq!(missed(Protocol::Ipfix, &[(0, 30), (30, 5), (60, 2), (62, 0), (62, 9)]), (1, 25));
        assert_eq!(missed(Protocol::Ipfix, &[(3, 3), (33, 30), (38, 5)]), (0, 0));
    }
}
