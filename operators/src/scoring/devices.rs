//! Waits until an hour can no longer be revised, then scores every forecast that was made for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowseer_schemas::Hour;
use flowseer_schemas::messages::Volume;
use serde::Serialize;

use crate::devices::DeviceOutput;
use crate::settings::DeviceSettings;

const DAY: i64 = 24;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Confusion {
    pub hits: u64,
    pub predicted: u64,
    pub actual: u64,
}

impl Confusion {
    pub fn f1(self) -> Option<f64> {
        (self.predicted + self.actual > 0)
            .then(|| 2.0 * self.hits as f64 / (self.predicted + self.actual) as f64)
    }

    fn add<'a>(
        &mut self,
        predicted: impl Iterator<Item = &'a Arc<str>>,
        is_actual: impl Fn(&str) -> bool,
        actual: u64,
    ) {
        for device in predicted {
            self.predicted += 1;
            self.hits += u64::from(is_actual(device));
        }
        self.actual += actual;
    }
}

/// All steps pooled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TaskScores {
    pub model: Confusion,
    pub last_hour: Confusion,
    pub yesterday: Confusion,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct DeviceScores {
    pub active: TaskScores,
    pub elephant: TaskScores,
}

/// The last revision of each volume of an hour.
pub type SettledHour = BTreeMap<Arc<str>, Volume>;

/// A device that is said to be active, and whether it is said to be an elephant too.
type Claim = (Arc<str>, bool);

/// What was said about one hour at one origin.
struct Claims {
    model: Vec<Claim>,
    last_hour: Arc<[Claim]>,
    /// None until a day has been seen.
    yesterday: Option<Arc<[Claim]>>,
}

#[derive(Default)]
struct Pending {
    complete: bool,
    volumes: SettledHour,
    claims: Vec<Claims>,
}

pub struct DeviceScorer {
    from: Option<Hour>,
    steps: i64,
    revision_hours: i64,
    pending: BTreeMap<Hour, Pending>,
    /// The last day's hours as they closed, which is what a baseline would have known.
    at_close: BTreeMap<Hour, Arc<[Claim]>>,
    pub scores: DeviceScores,
}

impl DeviceScorer {
    /// `from` is the first origin scored. By default that is a day after the first, when all baselines exist.
    pub fn new(settings: &DeviceSettings, from: Option<Hour>) -> Self {
        Self {
            from,
            steps: settings.steps as i64,
            revision_hours: settings.revision_hours.into(),
            pending: BTreeMap::new(),
            at_close: BTreeMap::new(),
            scores: DeviceScores::default(),
        }
    }

    /// Returns the hours that this close has settled.
    pub fn observe(&mut self, output: &DeviceOutput) -> Vec<SettledHour> {
        let origin = output.origin;
        for threshold in &output.thresholds {
            self.pending.entry(threshold.hour).or_default().complete = threshold.observed >= 1.0;
        }
        for volume in &output.volumes {
            self.pending
                .entry(volume.hour)
                .or_default()
                .volumes
                .insert(volume.device.clone(), volume.clone());
        }
        let newest = output.volumes.iter().filter(|volume| volume.hour == origin - 1);
        self.at_close
            .insert(origin - 1, newest.map(|volume| (volume.device.clone(), volume.elephant)).collect());
        self.at_close = self.at_close.split_off(&(origin - DAY));

        if origin >= *self.from.get_or_insert(origin + (DAY - 1)) {
            let closed = |hour| self.at_close.get(&hour).cloned();
            for ahead in 0..self.steps {
                let steps = output
                    .forecasts
                    .iter()
                    .map(|forecast| (&forecast.device, forecast.steps[ahead as usize]));
                let model = steps
                    .filter(|(_, step)| step.active)
                    .map(|(device, step)| (device.clone(), step.elephant));
                let claims = Claims {
                    model: model.collect(),
                    last_hour: closed(origin - 1).unwrap_or_default(),
                    yesterday: closed(origin + ahead % DAY - DAY),
                };
                self.pending.entry(origin + ahead).or_default().claims.push(claims);
            }
        }
        let revisable = self.pending.split_off(&(origin - self.revision_hours));
        self.settle(revisable)
    }

    /// Settles the rest, at the end of the input.
    pub fn finish(&mut self) -> Vec<SettledHour> {
        self.settle(BTreeMap::new())
    }

    fn settle(&mut self, keep: BTreeMap<Hour, Pending>) -> Vec<SettledHour> {
        let settled = std::mem::replace(&mut self.pending, keep);
        for Pending { volumes, claims, .. } in settled.values().filter(|hour| hour.complete) {
            for (scores, elephants_only) in
                [(&mut self.scores.active, false), (&mut self.scores.elephant, true)]
            {
                let counts = |is_elephant: bool| is_elephant || !elephants_only;
                let actual = volumes.values().filter(|volume| counts(volume.elephant)).count() as u64;
                let is_actual =
                    |device: &str| volumes.get(device).is_some_and(|volume| counts(volume.elephant));
                let score = |confusion: &mut Confusion, claims: &[Claim]| {
                    confusion.add(
                        claims.iter().filter(|claim| counts(claim.1)).map(|claim| &claim.0),
                        is_actual,
                        actual,
                    );
                };
                for claims in claims {
                    score(&mut scores.model, &claims.model);
                    score(&mut scores.last_hour, &claims.last_hour);
                    claims.yesterday.iter().for_each(|claims| score(&mut scores.yesterday, claims));
                }
            }
        }
        settled.into_values().map(|hour| hour.volumes).collect()
    }
}
