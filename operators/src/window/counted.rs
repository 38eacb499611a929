//! From when a stream or a group has been counted.
//!
//! Workers get new settings one after another, and sums from before may still be on their way. For that time a new
//! series would read as zero, so it is not published.

use std::collections::BTreeSet;
use std::sync::Arc;

use flowseer_schemas::Second;
use flowseer_state::rates::CountedSince;

pub struct Counted {
    pub since: CountedSince,
    /// How far past a worker's watermark its sums can reach.
    pub margin_seconds: i64,
}

impl Counted {
    /// `names` are those in the settings. One that is not `stored` begins after the `furthest` watermark so far.
    pub fn restore(
        names: impl Iterator<Item = Arc<str>>,
        stored: &CountedSince,
        furthest: Option<Second>,
        margin_seconds: i64,
    ) -> Self {
        let of_new = furthest.map_or(Second::ALL.start, |furthest| furthest + margin_seconds);
        let since = names.map(|name| (name.clone(), stored.0.get(&name).copied().unwrap_or(of_new)));
        Self { since: CountedSince(since.collect()), margin_seconds }
    }

    /// A worker has counted only these, up to its watermark. Returns whether that changes anything.
    pub fn hear(&mut self, counted: &[Arc<str>], watermark: Second) -> bool {
        if self.since.0.keys().eq(counted) {
            return false;
        }
        let counted = BTreeSet::from_iter(counted);
        let missed = self.since.0.iter_mut().filter(|(name, _)| !counted.contains(name));
        missed.map(|(_, since)| *since = (watermark + self.margin_seconds).max(*since)).count() > 0
    }

    /// Also true of a name that it does not follow.
    pub fn covers(&self, name: &str, start: Second) -> bool {
        self.since.0.get(name).is_none_or(|&since| since <= start)
    }
}
