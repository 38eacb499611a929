//! Follows a domain's sequence numbers, which show what was sent and never received.

use flowseer_state::decoder::{Protocol, Sequence};

/// A longer jump is an exporter that started counting anew.
const MAX_GAP: i32 = 1 << 24;
const MAX_REORDERING: i32 = 4_096;

/// A break in the sequence. Amounts below zero take back a gap, when what it skipped comes after all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SequenceGap {
    pub gaps: i64,
    /// v9 and sFlow number their datagrams.
    pub datagrams: i64,
    /// v5 and IPFIX number their records.
    pub records: i64,
}

pub(super) fn follow(
    sequence: &mut Sequence,
    protocol: Protocol,
    number: u32,
    step: Option<u32>,
) -> Option<SequenceGap> {
    let counts_records = matches!(protocol, Protocol::V5 | Protocol::Ipfix);
    let gap = |gaps: i64, missed: i64| match counts_records {
        true => SequenceGap { gaps, records: missed, datagrams: 0 },
        false => SequenceGap { gaps, datagrams: missed, records: 0 },
    };
    let ahead = sequence.expected.map_or(0, |expected| number.wrapping_sub(expected) as i32);
    // Some exporters, softflowd among them, include a datagram's own records in its number.
    let counts_itself = counts_records && Some(number.wrapping_sub(sequence.last)) == step;
    if let Some(step) = step.filter(|&step| step <= sequence.owed && sequence.owed > 0)
        && (-MAX_REORDERING..0).contains(&ahead)
        && !counts_itself
    {
        sequence.owed -= step;
        return Some(gap(-i64::from(sequence.owed == 0), -i64::from(step)));
    }
    sequence.is_erratic = ahead < 0 && !counts_itself;
    (sequence.last, sequence.expected) = (number, step.map(|step| number.wrapping_add(step)));
    if ahead == 0 || counts_itself {
        return None;
    }
    sequence.owed = if (1..MAX_GAP).contains(&ahead) { ahead as u32 } else { 0 };
    (sequence.owed > 0).then(|| gap(1, ahead.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gaps, and what they lack in all.
    fn missed(protocol: Protocol, datagrams: &[(u32, u32)]) -> (i64, i64) {
        let mut sequence = Sequence::default();
        let gaps = datagrams
            .iter()
            .filter_map(|&(number, step)| follow(&mut sequence, protocol, number, Some(step)));
        gaps.fold((0, 0), |(gaps, all), gap| (gaps + gap.gaps, all + gap.datagrams + gap.records))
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
