//! The samples of each stream's last seconds, from which anomalies get their causes.

use std::ops::Range;
use std::sync::Arc;

use flowseer_schemas::Second;
use flowseer_schemas::messages::{Anomaly, Rate};
use flowseer_state::rates::SecondSamples;
use flowseer_state::sums::SecondSample;
use flowseer_state::{Changes, Journal, State};

use crate::Result;
use crate::causes::{Mix, causes, keep_lowest};
use crate::forecast::{LONGEST_EVENT_SECONDS, SUSTAINED_SECONDS};

/// An event is held against so many seconds before it. The last two are left out, since it may have begun in them.
const BASELINE_SECONDS: Range<i64> = 2..62;
const PREFIX: &str = "samples/";

#[derive(Default)]
pub struct StreamSamples(Journal<Second, SecondSamples>);

impl StreamSamples {
    pub fn accept(&mut self, samples: Vec<(Arc<str>, Second, SecondSample)>, first_open: Option<Second>) {
        for (stream, second, more) in samples.into_iter().filter(|(_, second, _)| Some(*second) >= first_open)
        {
            let (_, sample) = self.0.get_or_default(second).0.entry(stream).or_default();
            sample.extend(more);
            keep_lowest(sample);
        }
    }

    /// Takes the seconds that have just closed, and the events that those have begun or ended.
    pub fn explain(&mut self, closed: &[Rate], events: &mut [Anomaly]) {
        for rate in closed.iter().filter(|rate| rate.flows > 0) {
            let sampled = self.0.get_mut(&rate.second).and_then(|streams| streams.0.get_mut(&rate.stream));
            sampled.into_iter().for_each(|(flows, _)| *flows = rate.flows);
        }
        for event in events {
            let before = self
                .mix(&event.stream, event.start - BASELINE_SECONDS.end..event.start - BASELINE_SECONDS.start);
            let during =
                self.mix(&event.stream, event.start..event.end.unwrap_or(event.start + SUSTAINED_SECONDS));
            event.causes = causes(event.kind, &before, &during);
        }
        let Some(last) = closed.last() else { return };
        let oldest = last.second - LONGEST_EVENT_SECONDS - BASELINE_SECONDS.end;
        for second in Vec::from_iter(self.0.range(..oldest).map(|(&second, _)| second)) {
            self.0.remove(&second);
        }
    }

    fn mix(&self, stream: &str, seconds: Range<Second>) -> Mix {
        let samples = self.0.range(seconds).filter_map(|(_, streams)| streams.0.get(stream));
        let closed = samples.filter(|(flows, _)| *flows > 0);
        closed
            .flat_map(|(flows, sample)| {
                sample.iter().map(|&(_, flow)| (flow, *flows as f64 / sample.len() as f64))
            })
            .collect()
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        Ok(self.0.save(PREFIX, changes, SecondSamples::clone)?)
    }

    pub fn restore(state: &State) -> Result<Self> {
        Ok(Self(Journal::restore(state, PREFIX, |samples: SecondSamples| samples)?))
    }
}
