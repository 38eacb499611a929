//! The watermark of all input partitions together: that of the slowest one that is not idle.

use std::collections::BTreeMap;

use flowseer_schemas::Second;
use flowseer_state::sums::{InputPartition, WatermarkUpdate, Watermarks};

use super::coverage::Coverage;

/// A topic that has moved this far past its last heartbeat is one without heartbeats.
const HEARTBEAT_MEMORY: i64 = 60;

#[derive(Clone, Debug, Default)]
pub struct CombinedWatermark {
    partitions: BTreeMap<u32, InputPartition>,
    expected: u32,
    last_heartbeat: Option<Second>,
    pub coverage: Coverage,
}

impl CombinedWatermark {
    pub fn restore(Watermarks { partitions, expected, last_heartbeat, coverage }: Watermarks) -> Self {
        let mut combined = Self { partitions, expected, last_heartbeat, coverage: Coverage::default() };
        combined.coverage.merge(&coverage);
        combined
    }

    pub fn stored(&self) -> Watermarks {
        let Self { expected, last_heartbeat, .. } = *self;
        Watermarks {
            partitions: self.partitions.clone(),
            expected,
            last_heartbeat,
            coverage: self.coverage.stored(),
        }
    }

    /// Updates were deleted unread, so each partition's time up to its next one is a gap.
    pub fn lose(&mut self) {
        self.partitions.values_mut().for_each(|partition| partition.lost = true);
    }

    pub fn accept(&mut self, update: &WatermarkUpdate) {
        self.coverage.merge(&update.coverage);
        self.expected = self.expected.max(update.partitions);
        self.last_heartbeat = self.last_heartbeat.max(update.last_heartbeat);
        let furthest = self.furthest();
        let has_heartbeats =
            self.last_heartbeat.is_some_and(|beat| furthest <= Some(beat + HEARTBEAT_MEMORY));
        let partition = self.partitions.entry(update.partition).or_default();
        if let Some(resumed) = update.watermark.filter(|_| partition.lost) {
            self.coverage.lost.insert(partition.watermark.unwrap_or_default()..resumed + 1);
            partition.lost = false;
        }
        partition.watermark = partition.watermark.max(update.watermark);
        // An idle partition catches up to where the others were at its previous update. It has been
        // found empty since, so a backlog that began on all partitions at once cannot be skipped.
        // One that has never had a message was added after the heartbeats were written.
        if update.idle && (!has_heartbeats || update.watermark.is_none()) {
            partition.watermark = partition.watermark.max(partition.idle_mark);
            partition.idle_mark = furthest;
        } else {
            partition.idle_mark = None;
        }
    }

    /// The watermark of the partition that is furthest ahead.
    pub fn furthest(&self) -> Option<Second> {
        self.partitions.values().filter_map(|partition| partition.watermark).max()
    }

    /// Every partition has passed the seconds before this one.
    pub fn second(&self) -> Option<Second> {
        (0..self.expected).map(|partition| self.partitions.get(&partition)?.watermark).min().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(partition: u32, second: i64) -> WatermarkUpdate {
        WatermarkUpdate {
            partition,
            partitions: 2,
            watermark: Some(Second(second)),
            ..WatermarkUpdate::default()
        }
    }

    fn watermark_after(updates: &[WatermarkUpdate]) -> Option<i64> {
        let mut combined = CombinedWatermark::default();
        updates.iter().for_each(|update| combined.accept(update));
        combined.second().map(|second| second.0)
    }

    #[test]
    fn the_slowest_partition_decides() {
        assert_eq!(watermark_after(&[at(0, 50)]), None);
        assert_eq!(watermark_after(&[at(0, 50), at(1, 20), at(0, 10)]), Some(20));
    }

    #[test]
    fn an_idle_partition_yields_only_time_after_which_it_was_found_empty() {
        let idle = || WatermarkUpdate { idle: true, watermark: None, ..at(1, 0) };
        assert_eq!(watermark_after(&[idle(), idle(), at(0, 9_000)]), None);
        assert_eq!(watermark_after(&[at(0, 50), idle(), at(0, 9_000), idle()]), Some(50));
        let beating = WatermarkUpdate { last_heartbeat: Some(Second(50)), ..at(0, 50) };
        let behind = || WatermarkUpdate { idle: true, ..at(1, 20) };
        assert_eq!(watermark_after(&[beating.clone(), behind(), behind()]), Some(20));
        assert_eq!(watermark_after(&[beating, idle(), idle()]), Some(50));
    }
}
