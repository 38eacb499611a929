//! The close of one window: from what points have reported to the loads that are published.

use std::collections::{BTreeMap, BTreeSet};

use flowseer_schemas::messages::{Direction, Gap, LOADS_STREAM, Load, series_name};
use flowseer_schemas::{Address, FiveMinutes};
use flowseer_state::loads::{OpenClose, PastLoad, SeriesId, Subject, Value, WaitingLoads, WindowReports};
use flowseer_state::sums::DeviceBytes;

use super::history::observed;
use super::{LoadOutput, LoadStage, Memory};
use crate::Result;
use crate::groups::interface_group;
use crate::pre_aggregate::place;
use crate::tally::Counter;

/// A close is one transaction, so more history than this goes on waiting.
const HISTORY_PER_CLOSE: usize = 1_000_000;
const UNOBSERVED: u16 = FiveMinutes::SECONDS as u16;

pub(super) fn both_ways(bytes: [u64; 2]) -> u64 {
    bytes[0].saturating_add(bytes[1])
}

impl LoadStage {
    pub(super) fn close(&mut self, input: OpenClose, missing_seconds: u16) -> Result<LoadOutput> {
        let OpenClose { close, mut windows, names, cut_off, over_limit_bytes, .. } = input;
        let mut output = LoadOutput { origin: close + 1, ..LoadOutput::default() };
        let memory = &mut self.memory;
        memory.are_detectors_saved = false;
        memory.history.advance(close);
        memory.history.has_changed |= memory.catalogue.learn_names(names);
        let is_observed = missing_seconds < UNOBSERVED;
        if is_observed {
            memory.ledger.set_missing_seconds(close, missing_seconds);
        }
        if !self.is_table {
            let refused = memory.admit_interfaces(&mut windows, self.settings.loads.max_interfaces);
            output.tally.add(Counter::OverGroupLimitBytes, refused.saturating_add(over_limit_bytes));
            memory.publish_reports(windows, &cut_off, &mut output);
        }
        memory.publish_history(self.is_table, &mut output);
        output.gaps.extend(memory.follow_gap(close, is_observed));

        let catalogue = &memory.catalogue;
        let is_wanted =
            |name: &str, has_loads, has_traffic| match self.is_table || catalogue.configured.contains(name) {
                true => has_loads,
                false => has_traffic && catalogue.knows(name),
            };
        for (name, group) in memory.history.remove_groups(is_wanted) {
            for &direction in group.series.keys() {
                output.dropped.push(series_name(&name, direction));
                output.anomalies.extend(memory.interrupt(&name, (group.id, direction), close));
            }
        }
        if self.origins.contains(&output.origin) {
            self.forecast(&mut output)?;
        }
        let Memory { ledger, lateness, unsaved, .. } = &mut self.memory;
        lateness.end_close(close, unsaved)?;
        ledger.end_close(close, unsaved)?;
        Ok(output)
    }
}

impl Memory {
    /// Takes the rows of interfaces past the limit out of the reports, and returns their bytes. An interface that the
    /// settings name always has room.
    fn admit_interfaces(
        &self,
        windows: &mut BTreeMap<FiveMinutes, WindowReports>,
        max_interfaces: usize,
    ) -> u64 {
        let Self { history, catalogue, .. } = self;
        let taken = history.groups.keys().filter(|name| !catalogue.configured.contains(*name)).count();
        let mut verdicts = BTreeMap::new();
        let mut room = max_interfaces.saturating_sub(taken);
        let mut refused = 0_u64;
        for (point, loads) in windows.values_mut().rev().flatten() {
            loads.rows.retain(|subject, DeviceBytes { bytes, .. }| {
                let &Subject::Interface(number) = subject else { return true };
                let interface = (point.exporter, number);
                let is_admitted = *verdicts.entry(interface).or_insert_with(|| {
                    let name = interface_group(interface);
                    let is_known = history.groups.contains_key(&name) || catalogue.configured.contains(&name);
                    is_known
                        || !catalogue.groups_with(interface).is_empty()
                        || room.checked_sub(1).map(|left| room = left).is_some()
                });
                refused = refused.saturating_add(if is_admitted { 0 } else { both_ways(*bytes) });
                is_admitted
            });
        }
        refused
    }

    /// Publishes the closing window, with zeros for silence, and what has grown in earlier ones. A load never goes down.
    fn publish_reports(
        &mut self,
        windows: BTreeMap<FiveMinutes, WindowReports>,
        cut_off: &BTreeSet<Address>,
        output: &mut LoadOutput,
    ) {
        let close = output.origin - 1;
        let missing_at_close = self.ledger.get(close).and_then(|log| log.missing_seconds);
        let changed = Vec::from_iter(BTreeSet::from_iter(
            windows.keys().copied().chain(missing_at_close.map(|_| close)),
        ));
        windows.into_iter().for_each(|(window, reports)| self.ledger.report(window, reports));
        let cut_off = self.groups_cut_off(cut_off, close);
        for (window, parts) in self.counting.count(&self.ledger, close, &changed) {
            let mut totals = self.catalogue.totals(&parts);
            if window == close && missing_at_close.is_some() {
                let known = self.history.groups.keys().filter(|name| self.catalogue.knows(name));
                known
                    .chain(self.catalogue.silent_from_the_start())
                    .for_each(|name| _ = totals.entry(name.clone()).or_default());
            }
            totals.retain(|name, _| {
                self.windows.counted.covers(name, window.first_second()) && self.catalogue.is_whole(name)
            });
            let missing_seconds =
                self.ledger.get(window).and_then(|log| log.missing_seconds).unwrap_or(UNOBSERVED);
            for (group, bytes) in totals {
                let missing_seconds =
                    if window == close && cut_off.contains(&group) { UNOBSERVED } else { missing_seconds };
                for direction in Direction::BOTH {
                    let id = self.history.groups.get(&group).map(|known| (known.id, Some(direction)));
                    let before = id.and_then(|id| self.ledger.get(window)?.loads.get(&id).copied());
                    let value = Value {
                        bytes: bytes[place(direction)],
                        ..before.unwrap_or(Value { bytes: 0, missing_seconds })
                    };
                    if before.is_some_and(|before| before.bytes >= value.bytes) {
                        continue;
                    }
                    let id = self.publish(
                        PastLoad { window, group: group.clone(), direction: Some(direction), value },
                        output,
                    );
                    // A close that was not listened to whole would make its own window seem late, and a new group all windows.
                    if missing_at_close == Some(0) && (window == close || before.is_some()) {
                        self.lateness.note(
                            id,
                            close,
                            window,
                            value.bytes - before.map_or(0, |before| before.bytes),
                        );
                    }
                }
            }
        }
    }

    /// Fills the windows that have no load with the history that has waited for this close.
    fn publish_history(&mut self, is_table: bool, output: &mut LoadOutput) {
        let close = output.origin - 1;
        let mut taken = 0;
        let is_due = |WaitingLoads(first, loads): &WaitingLoads| {
            let is_due = *first <= close && taken < HISTORY_PER_CLOSE;
            taken += if is_due { loads.len() } else { 0 };
            is_due
        };
        for WaitingLoads(_, loads) in self.waiting.take(is_due, &mut self.unsaved) {
            for load in loads {
                let is_wanted = is_table || self.catalogue.knows(&load.group);
                if is_wanted && self.history.lacks(&load.group, load.direction, load.window) {
                    self.publish(load, output);
                }
            }
        }
    }

    fn publish(
        &mut self,
        PastLoad { window, group, direction, value }: PastLoad,
        output: &mut LoadOutput,
    ) -> SeriesId {
        let id = self.history.set(&group, direction, window, value);
        self.ledger.publish(window, id, value);
        output.loads.push(Load {
            time: window,
            group,
            direction,
            bytes: value.bytes,
            observed: observed(value),
            as_of: output.origin,
        });
        id
    }

    /// Returns the gap that this window ends, if any.
    fn follow_gap(&mut self, close: FiveMinutes, is_observed: bool) -> Option<Gap> {
        if !is_observed {
            // The time before the first input is no gap.
            if self.ledger.get(close - 1).is_some_and(|log| log.missing_seconds.is_some()) {
                self.windows.gap_since = Some(close);
            }
            return None;
        }
        let start = self.windows.gap_since.take()?.first_second();
        Some(Gap {
            start,
            end: close.first_second(),
            stream: Some(LOADS_STREAM.into()),
            exporters: Vec::new(),
        })
    }
}
