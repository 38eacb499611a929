//! Divides the bytes of a flow among the hours that it spans.

use std::ops::Range;

use flowseer_schemas::{Hour, Millis};

/// Spreads `bytes` evenly from `start` to `end`, and gives each hour from `first` on its part, as a range of them.
/// Returns the bytes that lie before `first`. All parts add up to `bytes` exactly.
#[inline]
pub fn split_by_hour(
    start: Millis,
    end: Millis,
    bytes: u64,
    first: Hour,
    mut part: impl FnMut(Hour, Range<u64>),
) -> u64 {
    // A flow that ends on the stroke of an hour has spent no time in it.
    let last = (end - 1).max(start).hour();
    if last < first {
        return bytes;
    }
    if last == start.hour() {
        part(last, 0..bytes);
        return 0;
    }
    let bytes_before = |hour: Hour| {
        let elapsed = hour.start().clamp(start, end) - start;
        (u128::from(bytes) * elapsed as u128 / (end - start) as u128) as u64
    };
    let first = first.max(start.hour());
    for hour in (first.0..=last.0).map(Hour) {
        part(hour, bytes_before(hour)..bytes_before(hour + 1));
    }
    bytes_before(first)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parts(start: i64, end: i64, bytes: u64, first: i64) -> (u64, Vec<(i64, u64)>) {
        let mut parts = Vec::new();
        let before = split_by_hour(Millis(start), Millis(end), bytes, Hour(first), |hour, part| {
            parts.push((hour.0, part.end - part.start))
        });
        (before, parts)
    }

    #[test]
    fn bytes_follow_the_time_spent_in_each_hour() {
        const MINUTE: i64 = 60_000;
        assert_eq!(parts(45 * MINUTE, 75 * MINUTE, 3_600_000, 0), (0, vec![(0, 1_800_000), (1, 1_800_000)]));
        assert_eq!(parts(45 * MINUTE, 60 * MINUTE, 10, 0), (0, vec![(0, 10)]));
        assert_eq!(parts(60 * MINUTE, 60 * MINUTE, 10, 0), (0, vec![(1, 10)]));
        assert_eq!(parts(0, 180 * MINUTE, 30, 2), (20, vec![(2, 10)]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_split_flow_adds_up_exactly(
            start in -200 * Hour::MILLIS..200 * Hour::MILLIS,
            duration in prop_oneof![0..10_i64, 0..100 * Hour::MILLIS],
            bytes in prop_oneof![0..100_u64, any::<u64>()],
            first in -250..250_i64,
        ) {
            let (before, parts) = parts(start, start + duration, bytes, first);
            prop_assert_eq!(before + parts.iter().map(|(_, part)| part).sum::<u64>(), bytes);
            let hours = Millis(start).hour().0.max(first)..=Millis(start + duration).hour().0;
            prop_assert!(parts.iter().all(|(hour, _)| hours.contains(hour)));
        }
    }
}
