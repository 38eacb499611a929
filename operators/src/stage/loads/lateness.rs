//! How much of the newest loads exporters have yet to report.
//!
//! A router reports a long flow only at its active time-out, often 30 minutes late. So a window is low when it closes,
//! and grows at the next closes. The last day shows, for each series, which share of a window is known at each age.
//! The rest is filled in at the level of the last hour. Insurers estimate late claims so, as the Cape Cod method.

use std::collections::BTreeMap;

use flowseer_schemas::{FiveMinutes, Hour};
use flowseer_state::loads::{AGES, Arrivals, SeriesId};
use flowseer_state::{Changes, State};

use crate::Result;

pub const MEMORY_HOURS: i64 = 24;

/// For each age of a window, from zero, the share of its bytes that is known by then.
pub type Completeness = [f32; AGES];

#[derive(Default)]
pub struct Lateness(BTreeMap<Hour, Arrivals>);

impl Lateness {
    /// `close` has added so many bytes to `window`.
    pub fn note(&mut self, series: SeriesId, close: FiveMinutes, window: FiveMinutes, bytes: u64) {
        let hour = close.hour();
        let arrivals = self.0.entry(hour).or_insert_with(|| Arrivals { hour, ..Arrivals::default() });
        if let Some(sum) = arrivals.by_age.entry(series).or_default().get_mut((close - window) as usize) {
            *sum += bytes as f32;
        }
    }

    /// Each hour counts the same, so that one giant transfer does not set the shares for a day.
    pub fn completeness(&self, series: SeriesId) -> Completeness {
        let mut shares = [0.0; AGES];
        let mut hours = 0.0;
        for by_age in self.0.values().filter_map(|arrivals| arrivals.by_age.get(&series)) {
            let total: f32 = by_age.iter().sum();
            let mut known = 0.0;
            for (share, bytes) in shares.iter_mut().zip(by_age).filter(|_| total > 0.0) {
                known += bytes;
                *share += known / total;
            }
            hours += f32::from(total > 0.0);
        }
        shares.map(|share| if hours > 0.0 { share / hours } else { 1.0 })
    }

    pub fn end_close(&mut self, close: FiveMinutes, changes: &mut Changes) -> Result<()> {
        let key = |hour: Hour| format!("arrivals/{hour}");
        let old = self.0.extract_if(..=(close + 1).hour() - MEMORY_HOURS, |_, _| true);
        old.for_each(|(hour, _)| changes.remove(key(hour)));
        Ok(self.0.get(&close.hour()).map_or(Ok(()), |arrivals| changes.put(key(arrivals.hour), arrivals))?)
    }

    pub fn restore(state: &State) -> Result<Self> {
        let hours = flowseer_state::all::<Arrivals>(state, "arrivals/")
            .map(|hour| hour.map(|arrivals| (arrivals.hour, arrivals)));
        Ok(Self(hours.collect::<Result<_, _>>()?))
    }
}

/// Adds what is still to come to the last of these loads.
pub fn fill_in(loads: &mut [f32], completeness: &Completeness) {
    let known = || loads.iter().rev().zip(completeness).filter(|(load, _)| !load.is_nan());
    let reported: f32 = known().map(|(load, _)| load).sum();
    let windows: f32 = known().map(|(_, share)| share).sum();
    // With less than half a window's worth, the level would be mostly chance.
    let level = reported / windows.max(0.5);
    loads
        .iter_mut()
        .rev()
        .zip(completeness)
        .for_each(|(load, share)| *load += (1.0 - share).max(0.0) * level);
}
