//! Which seconds were observed, so that missing data is never taken for silence.

use std::collections::BTreeMap;
use std::ops::Range;

use flowseer_schemas::Second;
use flowseer_state::sums as stored;

/// A set of seconds, as stretches that neither overlap nor touch: start to excluded end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spans(BTreeMap<Second, Second>);

impl Spans {
    pub fn insert(&mut self, Range { mut start, mut end }: Range<Second>) {
        if start >= end {
            return;
        }
        while let Some((&other_start, &other_end)) =
            self.0.range(..=end).next_back().filter(|(_, e)| **e >= start)
        {
            if other_start <= start && other_end >= end {
                return;
            }
            self.0.remove(&other_start);
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.0.insert(start, end);
    }

    fn remove(&mut self, removed: Range<Second>) {
        for (start, end) in Vec::from_iter(self.0.extract_if(..removed.end, |_, end| *end > removed.start)) {
            self.insert(start..removed.start);
            self.insert(removed.end..end);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<Second>> + '_ {
        self.0.iter().map(|(&start, &end)| start..end)
    }

    pub fn seconds(&self) -> i64 {
        self.iter().map(|span| span.end - span.start).sum()
    }

    /// The stretch that starts last up to `second`, and all after it.
    fn around(&self, second: Second) -> impl Iterator<Item = Range<Second>> + '_ {
        let first = self.0.range(..=second).next_back().map_or(second, |(&start, _)| start);
        self.0.range(first..).map(|(&start, &end)| start..end)
    }

    fn overlaps(&self, range: &Range<Second>) -> bool {
        self.0.range(..range.end).next_back().is_some_and(|(_, &end)| end > range.start)
    }
}

/// The fields mean what they do in [`stored::Coverage`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub heartbeats: Spans,
    pub data: Spans,
    pub lost: Spans,
}

impl Coverage {
    pub fn merge(&mut self, other: &stored::Coverage) {
        let pairs = [
            (&mut self.heartbeats, &other.heartbeats),
            (&mut self.data, &other.data),
            (&mut self.lost, &other.lost),
        ];
        for (own, other) in pairs {
            other.iter().for_each(|&(start, end)| own.insert(start..end));
        }
    }

    pub fn stored(&self) -> stored::Coverage {
        let [heartbeats, data, lost] =
            [&self.heartbeats, &self.data, &self.lost].map(|spans| Vec::from_iter(spans.0.clone()));
        stored::Coverage { heartbeats, data, lost }
    }

    fn spans(&self) -> impl Iterator<Item = &Spans> {
        [&self.heartbeats, &self.data].into_iter()
    }

    pub(crate) fn start(&self) -> Option<Second> {
        self.spans().filter_map(|spans| spans.0.keys().next().copied()).min()
    }

    pub(crate) fn end(&self) -> Option<Second> {
        self.spans().filter_map(|spans| spans.0.values().next_back().copied()).max()
    }

    /// The observed part of `window`. Up to `max_quiet` seconds between two datagrams are silence.
    pub(crate) fn observed(&self, window: Range<Second>, max_quiet: i64) -> Spans {
        let mut observed = Spans::default();
        let mut add =
            |span: Range<Second>| observed.insert(span.start.max(window.start)..span.end.min(window.end));
        self.heartbeats.around(window.start).take_while(|span| span.start < window.end).for_each(&mut add);
        let mut heard = self.data.around(window.start).peekable();
        while let Some(span) = heard.next_if(|span| span.start < window.end) {
            let quiet = heard.peek().map(|next| span.end..next.start);
            add(span);
            // Where a collector took over in between, its heartbeats say what was observed.
            if let Some(quiet) =
                quiet.filter(|q| q.end - q.start <= max_quiet && !self.heartbeats.overlaps(q))
            {
                add(quiet);
            }
        }
        self.lost.around(window.start).for_each(|span| observed.remove(span));
        observed
    }

    /// Drops what no window from `second` on depends on.
    pub(crate) fn forget_before(&mut self, second: Second) {
        for spans in [&mut self.heartbeats, &mut self.data, &mut self.lost] {
            let keep = spans.around(second).next().map_or(second, |span| span.start);
            spans.0 = spans.0.split_off(&keep);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(ranges: &[(i64, i64)]) -> Spans {
        let mut spans = Spans::default();
        ranges.iter().for_each(|&(start, end)| spans.insert(Second(start)..Second(end)));
        spans
    }

    #[test]
    fn stretches_that_touch_become_one() {
        assert_eq!(spans(&[(5, 7), (1, 2), (9, 12), (2, 9), (3, 4)]), spans(&[(1, 12)]));
        assert_eq!(spans(&[(1, 2), (3, 4), (8, 8)]).seconds(), 2);
    }

    #[test]
    fn sixty_quiet_seconds_are_silence_and_sixty_one_are_a_gap() {
        let mut coverage = Coverage { data: spans(&[(0, 1), (61, 62), (123, 124)]), ..Coverage::default() };
        assert_eq!(coverage.observed(Second(0)..Second(200), 60), spans(&[(0, 62), (123, 124)]));
        coverage.forget_before(Second(30));
        assert_eq!(coverage.observed(Second(30)..Second(40), 60), spans(&[(30, 40)]));
    }

    #[test]
    fn what_one_partition_lost_is_not_observed_though_others_vouch_for_it() {
        let coverage = Coverage {
            heartbeats: spans(&[(0, 10), (12, 30)]),
            lost: spans(&[(2, 3), (8, 20)]),
            ..Coverage::default()
        };
        assert_eq!(coverage.observed(Second(0)..Second(25), 60), spans(&[(0, 2), (3, 8), (20, 25)]));
    }

    #[test]
    fn a_short_break_in_heartbeats_is_a_gap() {
        let coverage = Coverage {
            heartbeats: spans(&[(2, 10), (13, 20)]),
            data: spans(&[(0, 1), (25, 26)]),
            ..Coverage::default()
        };
        assert_eq!(
            coverage.observed(Second(0)..Second(30), 60),
            spans(&[(0, 1), (2, 10), (13, 20), (25, 26)])
        );
    }
}
