//! Which groups are unknown while one of several collectors is dead.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flowseer_schemas::messages::Direction;
use flowseer_schemas::{Address, FiveMinutes};

use super::Memory;
use super::close::both_ways;

/// An exporter's share is taken from so many windows before its outage.
const WINDOWS_BEFORE: i64 = 6;

impl Memory {
    /// An exporter's groups are decided when its outage begins, and stay for as long as that lasts.
    pub(super) fn groups_cut_off(
        &mut self,
        exporters: &BTreeSet<Address>,
        close: FiveMinutes,
    ) -> BTreeSet<Arc<str>> {
        self.history.has_changed |= !self.cut_off.keys().eq(exporters);
        self.cut_off.retain(|exporter, _| exporters.contains(exporter));
        let new = Vec::from_iter(exporters.iter().filter(|exporter| !self.cut_off.contains_key(exporter)));
        if !new.is_empty() {
            let groups = self.groups_that_need(exporters, close);
            for &exporter in new {
                let own = groups.iter().filter(|(_, needed)| needed.contains(&exporter));
                self.cut_off.insert(exporter, own.map(|(group, _)| group.clone()).collect());
            }
        }
        self.cut_off.values().flatten().cloned().collect()
    }

    /// The groups of which the other exporters have lately seen less than nine tenths, each with those of `exporters`
    /// that have seen some of it.
    fn groups_that_need(
        &mut self,
        exporters: &BTreeSet<Address>,
        close: FiveMinutes,
    ) -> BTreeMap<Arc<str>, BTreeSet<Address>> {
        let before = close - WINDOWS_BEFORE..close;
        let mut needed = BTreeMap::<_, BTreeSet<_>>::new();
        let mut still_seen = BTreeMap::<_, u64>::new();
        for log in self.ledger.range(before.start..close + 1) {
            for (&point, loads) in &log.reports {
                for (subject, row) in &loads.rows {
                    for group in self.catalogue.groups_of(&self.counting.part(subject.clone(), point)) {
                        if exporters.contains(&point.exporter) {
                            needed.entry(group).or_default().insert(point.exporter);
                        } else if log.window < close {
                            let sum = still_seen.entry(group).or_default();
                            *sum = sum.saturating_add(both_ways(row.bytes));
                        }
                    }
                }
            }
        }
        needed.retain(|name, _| {
            let series = self
                .history
                .groups
                .get(name)
                .into_iter()
                .flat_map(|group| Direction::BOTH.map(|direction| (group.id, Some(direction))));
            let published = series
                .flat_map(|id| self.ledger.range(before.clone()).filter_map(move |log| log.loads.get(&id)));
            let all = published.map(|value| value.bytes).fold(0, u64::saturating_add);
            still_seen.get(name).is_none_or(|&bytes| bytes < all - all / 10)
        });
        needed
    }
}
