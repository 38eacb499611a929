//! What is published of loads, overruns and the causes of anomalies.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use flowseer_schemas::messages::*;
use flowseer_schemas::tables::Table;
use flowseer_schemas::topics::Topic;
use flowseer_schemas::{FiveMinutes, Second};

use super::kafka::Kafka;
use super::outputs::{anomalies, assert_same, each_row};
use super::{Process, wait_until};

#[derive(Clone, Debug, Default)]
pub struct LoadOutputs {
    /// A folder has only a load's value at its close and its last one.
    pub loads: Vec<Load>,
    pub forecasts: Vec<LoadForecast>,
    pub overruns: Vec<Overrun>,
    /// Of loads and of streams.
    pub anomalies: Vec<Anomaly>,
    pub gaps: Vec<Gap>,
}

pub type LoadKey = (FiveMinutes, Arc<str>, Option<Direction>);

impl LoadOutputs {
    pub fn of_topics(kafka: &Kafka) -> Self {
        Self {
            loads: kafka.values(Topic::Loads),
            forecasts: kafka.values(Topic::LoadForecasts),
            overruns: kafka.values(Topic::Overruns),
            anomalies: kafka.values(Topic::Anomalies),
            gaps: kafka.values(Topic::Gaps),
        }
    }

    /// Waits until the load role has closed all that input up to `received` lets it.
    pub fn wait_for(kafka: &Kafka, run: &mut Process, received: Second) {
        wait_until(&format!("the loads before {received} are closed"), || {
            run.assert_running();
            std::thread::sleep(std::time::Duration::from_millis(200));
            kafka.last_load_origin() >= Some((received - 120).five_minutes())
        });
    }

    pub fn of_backtest(folder: &Path) -> Self {
        let mut all = Self { anomalies: anomalies(folder), ..Self::default() };
        each_row(folder, Table::Loads, |row| {
            let time = row.time("time").second().five_minutes();
            let (group, direction) = (row.text("group"), row.direction());
            let last = Load {
                time,
                group,
                direction,
                bytes: row.count("bytes"),
                observed: row.share("observed"),
                as_of: time + 2,
            };
            all.loads.push(Load { bytes: row.count("bytes_at_close"), as_of: time + 1, ..last.clone() });
            all.loads.push(last);
        });
        each_row(folder, Table::LoadForecasts, |row| {
            let origin = row.time("origin").second().five_minutes();
            if row.step() == 1 {
                all.forecasts.push(LoadForecast {
                    origin,
                    series: series_name(&row.text("group"), row.direction()),
                    group: row.text("group"),
                    direction: row.direction(),
                    label: None,
                    capacity_bytes: None,
                    latest_bytes: None,
                    model: Arc::default(),
                    valid_until: origin,
                    steps: Vec::new(),
                });
            }
            all.forecasts.last_mut().unwrap().steps.push(LoadStep {
                step: row.step(),
                bytes_mean: row.count("bytes_mean"),
                bytes_p10: row.count("bytes_p10"),
                bytes_p50: row.count("bytes_p50"),
                bytes_p90: row.count("bytes_p90"),
                bytes_p99: row.count("bytes_p99"),
                p_over_capacity: row.share_if_any("p_over_capacity"),
            });
        });
        each_row(folder, Table::Overruns, |row| {
            all.overruns.push(Overrun {
                hour: row.time("hour").hour(),
                device: row.text("device"),
                as_of: row.time("as_of").second().five_minutes(),
                bytes: row.count("bytes"),
                threshold: row.count("threshold"),
                bytes_p50: row.count_if_any("bytes_p50"),
                bytes_p90: row.count_if_any("bytes_p90"),
            });
        });
        each_row(folder, Table::Gaps, |row| {
            let (start, end) = (row.time("start").second(), row.time("end").second());
            all.gaps.push(Gap { start, end, stream: Some(row.text("stream")), exporters: Vec::new() });
        });
        all
    }

    /// What a backtest of this stretch holds.
    pub fn within(mut self, stretch: Range<Second>) -> Self {
        self.loads.retain(|load| stretch.contains(&load.time.first_second()));
        self.forecasts.retain(|forecast| stretch.contains(&forecast.origin.first_second()));
        self.overruns.retain(|overrun| stretch.contains(&overrun.hour.first_second()));
        self.anomalies.retain(|event| stretch.contains(&event.start));
        self.gaps.retain(|gap| gap.start < stretch.end && gap.end > stretch.start);
        self
    }

    /// Each load's last revision.
    pub fn last(&self) -> BTreeMap<LoadKey, u64> {
        self.loads.iter().map(|load| ((load.time, load.group.clone(), load.direction), load.bytes)).collect()
    }

    /// One direction of a group, by window.
    pub fn series(&self, group: &str, direction: Direction) -> BTreeMap<FiveMinutes, u64> {
        let own = self.loads.iter().filter(|load| &*load.group == group && load.direction == Some(direction));
        own.map(|load| (load.time, load.bytes)).collect()
    }

    /// The bytes in and out of each group, over all windows.
    pub fn totals(&self) -> BTreeMap<String, [u64; 2]> {
        let mut totals = BTreeMap::<_, [u64; 2]>::new();
        for ((_, group, direction), bytes) in self.last() {
            totals.entry(group.to_string()).or_default()[usize::from(direction == Some(Direction::Out))] +=
                bytes;
        }
        totals
    }

    /// For each load: its value at its close, its last value, and how much of it was observed.
    fn first_and_last(&self) -> Vec<(LoadKey, (u64, u64, f32))> {
        let mut values = BTreeMap::<LoadKey, (u64, u64, f32)>::new();
        for load in &self.loads {
            let value = values.entry((load.time, load.group.clone(), load.direction)).or_default();
            *value =
                (if load.as_of == load.time + 1 { load.bytes } else { value.0 }, load.bytes, load.observed);
        }
        values.into_iter().collect()
    }

    fn sorted(mut self) -> Self {
        self.forecasts.sort_by(|a, b| (a.origin, &a.series).cmp(&(b.origin, &b.series)));
        self.overruns.sort_by(|a, b| (a.as_of, &a.device).cmp(&(b.as_of, &b.device)));
        self.anomalies.sort_by(|a, b| (a.start, &a.stream).cmp(&(b.start, &b.stream)));
        self.gaps.retain(|gap| gap.stream.as_deref() == Some(LOADS_STREAM));
        self
    }

    /// Every message is the same, and is there once.
    #[track_caller]
    pub fn assert_identical(self, other: Self) {
        let (left, right) = (self.sorted(), other.sorted());
        assert_same("loads", &left.loads, &right.loads, PartialEq::eq);
        assert_same("load forecasts", &left.forecasts, &right.forecasts, PartialEq::eq);
        assert_same("anomalies", &left.anomalies, &right.anomalies, PartialEq::eq);
        left.assert_equals(right);
    }

    /// All that a folder can show is the same.
    #[track_caller]
    pub fn assert_equals(self, other: Self) {
        let [left, right] = [self, other].map(|mut outputs| {
            outputs.anomalies.retain(|event| event.end.is_some());
            outputs.sorted()
        });
        assert_same("loads", &left.first_and_last(), &right.first_and_last(), PartialEq::eq);
        assert_same("load forecasts", &left.forecasts, &right.forecasts, |a, b| {
            (a.origin, &a.series, &a.steps) == (b.origin, &b.series, &b.steps)
        });
        assert_same("overruns", &left.overruns, &right.overruns, PartialEq::eq);
        assert_same("causes", &left.anomalies, &right.anomalies, |a, b| {
            (a.start, a.end, &a.stream, &a.causes) == (b.start, b.end, &b.stream, &b.causes)
        });
        assert_same("gaps in loads", &left.gaps, &right.gaps, PartialEq::eq);
    }
}
