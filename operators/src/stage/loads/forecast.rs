//! The forecasts of one origin for all groups, and the anomalies that they show.

use std::ops::Range;
use std::sync::Arc;

use flowseer_schemas::FiveMinutes;
use flowseer_schemas::messages::{Anomaly, Cause, Direction, LOADS_STREAM, LoadForecast, series_name};
use flowseer_state::loads::{AGES, LoadEvent, SeriesId};

use super::anomaly::{self, Change, Latest, SUSTAINED};
use super::lateness::fill_in;
use super::{LoadOutput, LoadStage, Memory};
use crate::Result;
use crate::causes::{Mix, causes};
use crate::forecast::load_steps;

/// Their two weeks each stay in the processor's cache.
const SERIES_PER_BATCH: usize = 32;
/// A series whose last hour is all unknown gets no new forecast. Its last one runs out in time.
const MAX_UNKNOWN_WINDOWS: i64 = 12;
/// Until the model has seen a day, the first evening would be an anomaly.
const MIN_KNOWN_WINDOWS: usize = 288;

/// One row of a batch.
struct Row {
    group: Arc<str>,
    id: SeriesId,
    latest: Latest,
}

fn message(
    group: &Arc<str>,
    direction: Option<Direction>,
    event: LoadEvent,
    end: Option<FiveMinutes>,
) -> Anomaly {
    let cause = |(field, value, share_before, share)| Cause { field, value, share_before, share };
    Anomaly {
        start: event.start.first_second(),
        end: end.map(FiveMinutes::first_second),
        stream: format!("{LOADS_STREAM}/{}", series_name(group, direction)).into(),
        group: Some(group.clone()),
        direction,
        kind: event.kind,
        expected: event.expected,
        seen: event.seen,
        causes: event.causes.into_iter().map(cause).collect(),
    }
}

impl LoadStage {
    pub(super) fn forecast(&mut self, output: &mut LoadOutput) -> Result<()> {
        let origin = output.origin;
        let context = self.model.card.context;
        let mut all = Vec::new();
        for (name, group) in &self.memory.history.groups {
            for (&direction, series) in &group.series {
                let mut recent =
                    (1..=MAX_UNKNOWN_WINDOWS.min(context as i64)).map(|age| series.get(origin - age));
                all.push((name.clone(), (group.id, direction), recent.any(|load| !load.is_nan())));
            }
        }
        for (group, id, _) in all.extract_if(.., |(.., is_known)| !*is_known) {
            output.anomalies.extend(self.memory.interrupt(&group, id, origin - 1));
        }
        let mut loads = Vec::new();
        for batch in all.chunks(SERIES_PER_BATCH) {
            loads.clear();
            let mut rows = Vec::new();
            for (group, id, _) in batch {
                let series = &self.memory.history.groups[group].series[&id.1];
                let completeness = self.memory.lateness.completeness(*id);
                series.copy_to(&mut loads, origin, context);
                let first = loads.len() - context;
                fill_in(&mut loads[first..], &completeness);
                let reported = std::array::from_fn(|place| series.get(origin - (SUSTAINED - place) as i64));
                rows.push(Row {
                    group: group.clone(),
                    id: *id,
                    latest: Latest::new(reported, &completeness),
                });
            }
            let outputs = self.model.loads(origin.first_second(), &loads)?;
            for ((row, loads), outputs) in
                rows.into_iter().zip(loads.chunks(context)).zip(outputs.chunks(self.model.card.steps))
            {
                self.memory.publish_forecast(row, loads, outputs, &self.model.name, output);
            }
        }
        Ok(())
    }

    /// For the end of the input: ends the anomalies that are going on.
    pub(super) fn end_events(&mut self) -> Option<LoadOutput> {
        let origin = self.origin()?;
        let groups = self.memory.history.groups.iter();
        let all = Vec::from_iter(groups.flat_map(|(name, group)| {
            group.series.keys().map(|&direction| (name.clone(), (group.id, direction)))
        }));
        let anomalies =
            Vec::from_iter(all.into_iter().filter_map(|(name, id)| self.memory.interrupt(&name, id, origin)));
        (!anomalies.is_empty()).then(|| LoadOutput { origin, anomalies, ..LoadOutput::default() })
    }
}

impl Memory {
    fn publish_forecast(
        &mut self,
        Row { group, id, latest }: Row,
        loads: &[f32],
        outputs: &[[f32; 5]],
        model: &Arc<str>,
        output: &mut LoadOutput,
    ) {
        let origin = output.origin;
        let direction = id.1;
        let capacity_bytes = self.catalogue.capacity(&group, direction);
        let wanted = self.catalogue.steps(&group);
        let mut steps = load_steps(&outputs[..wanted.max(SUSTAINED).min(outputs.len())], capacity_bytes);
        let has_history = loads
            .iter()
            .rev()
            .filter(|load| !load.is_nan())
            .nth(MIN_KNOWN_WINDOWS.min(loads.len()) - 1)
            .is_some();
        match anomaly::observe(self.detectors.0.entry(id).or_default(), origin, &latest, &steps, has_history)
        {
            Some(Change::Began) => output.anomalies.extend(self.explain(&group, id, origin)),
            Some(Change::Ended(event, end)) => {
                output.anomalies.push(message(&group, direction, event, Some(end)))
            }
            None => {}
        }
        steps.truncate(wanted);
        output.forecasts.push(LoadForecast {
            origin,
            series: series_name(&group, direction),
            label: self.catalogue.label(&group),
            group,
            direction,
            capacity_bytes,
            latest_bytes: loads.last().filter(|load| !load.is_nan()).map(|load| load.round() as u64),
            model: model.clone(),
            valid_until: origin + steps.len() as i64,
            steps,
        });
    }

    /// Forgets a series' detector. Returns the end of its event, if one was going on.
    pub(super) fn interrupt(&mut self, group: &Arc<str>, id: SeriesId, end: FiveMinutes) -> Option<Anomaly> {
        let event = self.detectors.0.remove(&id)?.open?;
        Some(message(group, id.1, event, Some(end)))
    }

    /// Gives the event that has just begun its causes.
    fn explain(&mut self, group: &Arc<str>, id: SeriesId, origin: FiveMinutes) -> Option<Anomaly> {
        let start = origin - SUSTAINED as i64;
        // The window before the first is left out, since the event may have begun in it.
        let before = self.mix(group, id.1, origin - AGES as i64..start - 1);
        let during = self.mix(group, id.1, start..origin);
        let event = self.detectors.0.get_mut(&id)?.open.as_mut()?;
        let found = causes(event.kind, &before, &during).into_iter();
        event.causes = found
            .map(|Cause { field, value, share_before, share }| (field, value, share_before, share))
            .collect();
        Some(message(group, id.1, event.clone(), None))
    }

    /// The sampled flows of one direction of a group, each with the bytes that it stands for.
    fn mix(&mut self, group: &Arc<str>, direction: Option<Direction>, windows: Range<FiveMinutes>) -> Mix {
        let mut flows = Vec::new();
        for (&point, loads) in self.ledger.range(windows).flat_map(|log| &log.reports) {
            if !self.catalogue.may_see(group, point.exporter) {
                continue;
            }
            for flow in &loads.sample.flows {
                let mut subjects =
                    self.counting.subjects(flow).into_iter().filter(|&(_, own)| Some(own) == direction);
                if subjects.any(|(subject, _)| {
                    self.catalogue.groups_of(&self.counting.part(subject, point)).contains(group)
                }) {
                    flows.push((
                        flow.identity,
                        (flow.bytes as f64).max(f32::from_bits(loads.sample.floor).into()),
                    ));
                }
            }
        }
        flows.into_iter().collect()
    }
}
