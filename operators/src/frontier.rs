//! The time that every input partition has passed, which is what closes windows.

use std::collections::BTreeMap;

use flowseer_schemas::Second;
use serde::{Deserialize, Serialize};

use crate::coverage::Evidence;
use crate::partial::Report;

/// A topic that has moved this far past its last heartbeat is one without heartbeats.
const HEARTBEAT_MEMORY: i64 = 60;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Partition {
    passed: Option<Second>,
    /// How far the furthest partition was when this one last reported being idle.
    idle_mark: Option<Second>,
    /// Some of its reports were deleted unread.
    lost: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Frontier {
    partitions: BTreeMap<u32, Partition>,
    expected: u32,
    last_heartbeat: Option<Second>,
    pub evidence: Evidence,
}

impl Frontier {
    /// Reports were deleted unread, so each partition's time up to its next one is a gap.
    pub fn lose(&mut self) {
        self.partitions.values_mut().for_each(|partition| partition.lost = true);
    }

    pub fn accept(&mut self, report: &Report) {
        self.evidence.merge(&report.evidence);
        self.expected = self.expected.max(report.partitions);
        self.last_heartbeat = self.last_heartbeat.max(report.last_heartbeat);
        let furthest = self.partitions.values().filter_map(|partition| partition.passed).max();
        let has_heartbeats =
            self.last_heartbeat.is_some_and(|beat| furthest <= Some(beat + HEARTBEAT_MEMORY));
        let partition = self.partitions.entry(report.partition).or_default();
        if let Some(resumed) = report.passed.filter(|_| partition.lost) {
            self.evidence.lost.insert(partition.passed.unwrap_or_default()..resumed + 1);
            partition.lost = false;
        }
        partition.passed = partition.passed.max(report.passed);
        // An idle partition catches up to where the others were at its previous report. It has been
        // found empty since, so a backlog that began on all partitions at once cannot be skipped.
        // One that has never had a message was added after the heartbeats were written.
        if report.idle && (!has_heartbeats || report.passed.is_none()) {
            partition.passed = partition.passed.max(partition.idle_mark);
            partition.idle_mark = furthest;
        } else {
            partition.idle_mark = None;
        }
    }

    /// Every partition has passed the seconds before this one.
    pub fn passed(&self) -> Option<Second> {
        (0..self.expected).map(|partition| self.partitions.get(&partition)?.passed).min().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(partition: u32, second: i64) -> Report {
        Report { partition, partitions: 2, passed: Some(Second(second)), ..Report::default() }
    }

    fn passed_after(reports: &[Report]) -> Option<i64> {
        let mut frontier = Frontier::default();
        reports.iter().for_each(|report| frontier.accept(report));
        frontier.passed().map(|second| second.0)
    }

    #[test]
    fn the_slowest_partition_decides() {
        assert_eq!(passed_after(&[at(0, 50)]), None);
        assert_eq!(passed_after(&[at(0, 50), at(1, 20), at(0, 10)]), Some(20));
    }

    #[test]
    fn an_idle_partition_yields_only_time_after_which_it_was_found_empty() {
        let idle = || Report { idle: true, passed: None, ..at(1, 0) };
        assert_eq!(passed_after(&[idle(), idle(), at(0, 9_000)]), None);
        assert_eq!(passed_after(&[at(0, 50), idle(), at(0, 9_000), idle()]), Some(50));
        let beating = Report { last_heartbeat: Some(Second(50)), ..at(0, 50) };
        let behind = || Report { idle: true, ..at(1, 20) };
        assert_eq!(passed_after(&[beating.clone(), behind(), behind()]), Some(20));
        assert_eq!(passed_after(&[beating, idle(), idle()]), Some(50));
    }
}
