//! The elephant threshold: the exact nearest-rank percentile of a rolling window's volumes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::UInt64Type;
use flowseer_schemas::Hour;

use super::history::History;
use crate::Result;
use crate::query::Query;
use crate::settings::ThresholdSettings;

// DataFusion's percentile functions interpolate or approximate, so it ranks, and the row is picked here.
const RANK: &str = "SELECT bytes FROM volumes ORDER BY bytes";
const MILLION: u64 = 1_000_000;
const BANDS: usize = 1 << 11;

/// Bands are in order of size, eight to a doubling. Counting them first leaves only one to be sorted.
fn band(bytes: u64) -> usize {
    ((bytes as f32).to_bits() >> 20) as usize
}

pub struct Ranker {
    query: Query,
    /// The percentile in millionths, so that the rank needs no floating point.
    share: u64,
    window_hours: i64,
    rank_silent_hours: bool,
}

fn table(volumes: Vec<u64>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([("bytes", Arc::new(UInt64Array::from(volumes)) as ArrayRef)])?)
}

impl Ranker {
    pub fn new(settings: &ThresholdSettings) -> Result<Self> {
        Ok(Self {
            query: Query::sql("volumes", table(Vec::new())?.schema(), RANK)?,
            share: (settings.percentile / 100.0 * MILLION as f64).round() as u64,
            window_hours: settings.window_hours.into(),
            rank_silent_hours: settings.rank_silent_hours,
        })
    }

    pub fn window_hours(&self) -> i64 {
        self.window_hours
    }

    /// How many hours a threshold depends on.
    pub fn look_back(&self, context: i64) -> i64 {
        self.window_hours.max(if self.rank_silent_hours { context } else { 0 })
    }

    /// Zero if the window has no traffic. `context` is how long a silent device stays tracked.
    pub fn threshold(&mut self, history: &History, hour: Hour, context: i64) -> Result<u64> {
        let window = hour + 1 - self.window_hours..hour + 1;
        let volumes =
            || history.tracks().iter().flat_map(|track| track.within(window.clone())).map(|(_, bytes)| bytes);
        let mut counts = [0; BANDS];
        volumes().for_each(|bytes| counts[band(bytes)] += 1);
        let active: usize = counts.iter().sum();

        let mut silent = 0;
        if self.rank_silent_hours {
            let earlier =
                (window.start.0..hour.0).filter(|&hour| history.threshold(Hour(hour)).is_some()).count();
            let tracked =
                history.tracks().iter().filter(|track| track.is_active_since(hour + 1 - context)).count();
            silent = (tracked * (earlier + 1)).saturating_sub(active);
        }
        let rank = ((active + silent) as u64 * self.share).div_ceil(MILLION) as usize;
        let Some(mut index) = rank.checked_sub(silent + 1) else { return Ok(0) };
        let wanted =
            counts.iter().position(|&count| index.checked_sub(count).map(|rest| index = rest).is_none());
        let ranked =
            self.query.run(vec![table(volumes().filter(|&bytes| Some(band(bytes)) == wanted).collect())?])?;
        let mut values =
            ranked.iter().flat_map(|batch| batch.column(0).as_primitive::<UInt64Type>().values());
        Ok(values.nth(index).copied().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::Device;

    fn threshold(settings: ThresholdSettings, volumes: &[(i64, u64)], hour: i64) -> u64 {
        let mut history = History::default();
        let devices =
            Vec::from_iter((0..volumes.len()).map(|device| Device::Named(format!("{device:06}").into())));
        for (place, &(hour, bytes)) in history.places_for(devices.iter()).into_iter().zip(volumes) {
            history.add(place, Hour(hour), bytes, false);
        }
        Ranker::new(&settings).unwrap().threshold(&history, Hour(hour), 168).unwrap()
    }

    #[test]
    fn it_is_the_value_at_the_rank_rounded_up() {
        for (count, expected) in [(0, 0), (1, 1), (10, 9), (11, 10), (70, 63), (100_001, 90_001)] {
            let volumes: Vec<_> = (1..=count).rev().map(|bytes| (0, bytes)).collect();
            assert_eq!(threshold(ThresholdSettings::default(), &volumes, 0), expected);
        }
    }

    #[test]
    fn the_window_is_the_hour_and_the_23_before() {
        assert_eq!(threshold(ThresholdSettings::default(), &[(0, 900), (23, 5)], 23), 900);
        assert_eq!(threshold(ThresholdSettings::default(), &[(0, 900), (23, 5)], 24), 5);
    }

    #[test]
    fn silent_tracked_devices_can_be_ranked_too() {
        let volumes: Vec<_> = [(50, 10), (50, 20), (50, 30)].into_iter().chain([(0, 1); 17]).collect();
        assert_eq!(threshold(ThresholdSettings::default(), &volumes, 50), 30);
        assert_eq!(
            threshold(ThresholdSettings { rank_silent_hours: true, ..Default::default() }, &volumes, 50),
            10
        );
    }
}
