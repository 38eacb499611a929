//! Divides the bytes of a flow among the windows that it spans.

use std::ops::Range;

use flowseer_schemas::Millis;

/// Spreads `bytes` evenly from `start` to `end`, over windows of `LENGTH` milliseconds that are numbered from the
/// epoch. Each window from `first` on gets its part, as a range of the bytes. Returns the bytes that lie before
/// `first`. All parts add up to `bytes` exactly.
#[inline]
pub fn split<const LENGTH: i64>(
    start: Millis,
    end: Millis,
    bytes: u64,
    first: i64,
    mut part: impl FnMut(i64, Range<u64>),
) -> u64 {
    let window_of = |time: Millis| time.0.div_euclid(LENGTH);
    // A flow that ends on the stroke of a window has spent no time in it.
    let last = window_of((end - 1).max(start));
    if last < first {
        return bytes;
    }
    if last == window_of(start) {
        part(last, 0..bytes);
        return 0;
    }
    let bytes_before = |window: i64| {
        let elapsed = Millis(window.saturating_mul(LENGTH)).clamp(start, end) - start;
        (u128::from(bytes) * elapsed as u128 / (end - start) as u128) as u64
    };
    let first = first.max(window_of(start));
    let too_old = bytes_before(first);
    let mut given = too_old;
    for window in first..=last {
        let until = bytes_before(window + 1);
        part(window, std::mem::replace(&mut given, until)..until);
    }
    too_old
}

/// Divides a part of a flow's `volume` into forward and reverse bytes, so that both add up exactly over all parts.
#[inline]
pub fn by_way(part: Range<u64>, volume: u64, reverse: u64) -> [u64; 2] {
    let forward_before = |bytes: u64| match reverse {
        0 => bytes,
        _ => (u128::from(bytes) * u128::from(volume - reverse) / u128::from(volume)) as u64,
    };
    let forward = forward_before(part.end) - forward_before(part.start);
    [forward, part.end - part.start - forward]
}

#[cfg(test)]
mod tests {
    use flowseer_schemas::Hour;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parts(start: i64, end: i64, bytes: u64, first: i64) -> (u64, Vec<(i64, u64)>) {
        let mut parts = Vec::new();
        let before = split::<{ Hour::MILLIS }>(Millis(start), Millis(end), bytes, first, |hour, part| {
            parts.push((hour, part.end - part.start))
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
