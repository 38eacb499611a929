//! All that a backtest has found: the content of scores.json, which the report and the terminal only show.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use flowseer_operators::scoring::{AdmissionScores, DeviceScores, Elephant, Hours, StreamScores};
use flowseer_operators::tally::Tally;
use flowseer_schemas::Second;
use flowseer_schemas::contract::Definitions;
use flowseer_schemas::messages::Gap;
use flowseer_schemas::tables::{self, Table};
use serde::Serialize;

use super::devices::DeviceResults;
use super::folder::Folder;
use super::rates::{Anomalies, RateResults};
use super::verdict::{self, Finding};
use super::{Plan, parquet};
use crate::observed::{Blemish, Observed, quality};

/// So many gaps and anomalies are listed. The tables have them all.
pub const LISTED: usize = 100;

/// What a lane has met, whatever its models.
#[derive(Default)]
pub struct Trace {
    pub tally: Tally,
    covered: Option<Range<Second>>,
    gaps: Vec<Gap>,
}

impl Trace {
    pub fn cover(&mut self, seconds: Range<Second>) {
        self.covered.get_or_insert(seconds.clone()).end = seconds.end;
    }

    pub fn note_gaps(&mut self, gaps: impl IntoIterator<Item = Gap>, stretch: &Range<Second>) {
        self.gaps.extend(gaps.into_iter().filter(|gap| gap.start < stretch.end && gap.end > stretch.start));
    }
}

/// Of one set of models.
pub struct Results {
    pub devices: Option<DeviceResults>,
    pub rates: Option<RateResults>,
}

#[derive(Default, Serialize)]
pub struct Input {
    pub source: String,
    pub start: Option<Second>,
    pub end: Option<Second>,
    pub notes: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct ModelNames {
    pub devices: Vec<Arc<str>>,
    pub rates: Vec<Arc<str>>,
}

#[derive(Default, Serialize)]
pub struct Scores {
    pub models: ModelNames,
    pub devices: Option<DeviceScores>,
    pub rates: Option<BTreeMap<Arc<str>, StreamScores>>,
}

#[derive(Serialize)]
struct Gaps {
    count: usize,
    longest: Vec<Gap>,
}

/// What the report shows beside the scores.
#[derive(Default, Serialize)]
struct Sights {
    admission: Option<AdmissionScores>,
    elephants: Vec<Elephant>,
    hours: Option<Hours>,
    anomalies: Anomalies,
}

#[derive(Serialize)]
pub struct Summary {
    format: u32,
    pub headline: String,
    pub verdict: Vec<Finding>,
    input: Input,
    definitions: Definitions,
    #[serde(flatten)]
    pub scores: Scores,
    against: Option<Scores>,
    #[serde(flatten)]
    sights: Sights,
    gaps: Gaps,
    quality: Vec<Blemish>,
    #[serde(flatten)]
    pub observed: Observed,
}

impl Results {
    fn into_parts(self) -> (Scores, Sights, Vec<Trace>) {
        let (mut scores, mut sights, mut traces) = (Scores::default(), Sights::default(), Vec::new());
        if let Some(lane) = self.devices {
            (scores.models.devices, scores.devices) = (vec![lane.model], Some(lane.scores));
            (sights.hours, sights.elephants, sights.admission) =
                (Some(lane.hours), lane.elephants, lane.admission);
            traces.push(lane.trace);
        }
        if let Some(lane) = self.rates {
            (scores.models.rates, scores.rates, sights.anomalies) =
                (lane.models, Some(lane.scores), lane.anomalies);
            traces.push(lane.trace);
        }
        (scores, sights, traces)
    }
}

impl Summary {
    /// It also writes the gaps, which both lanes have a part in.
    pub fn new(
        plan: &Plan,
        input: Input,
        own: Results,
        against: Option<Results>,
        folder: &mut Folder,
    ) -> Result<Self> {
        let ((scores, sights, traces), against) =
            (own.into_parts(), against.map(|results| results.into_parts().0));
        // The rate lane's, if there is one, is to the second.
        let covered = traces.iter().rev().find_map(|trace| trace.covered.clone());
        traces.iter().for_each(|trace| folder.observed.tally.merge(&trace.tally));
        let (mut gaps, mut table) =
            (Vec::from_iter(traces.into_iter().flat_map(|trace| trace.gaps)), folder.table(Table::Gaps)?);
        table.write(&gaps, parquet::gaps)?;
        table.finish()?;
        let count = gaps.len();
        gaps.sort_by_key(|gap| gap.start - gap.end);
        gaps.truncate(LISTED);

        let (headline, verdict) = verdict::judge(&scores, sights.admission.as_ref(), against.as_ref());
        Ok(Self {
            format: tables::VERSION,
            headline,
            verdict,
            input: Input {
                start: covered.as_ref().map(|time| time.start),
                end: covered.map(|time| time.end),
                ..input
            },
            definitions: plan.settings.threshold.definitions(),
            scores,
            against,
            sights,
            gaps: Gaps { count, longest: gaps },
            quality: quality(&folder.observed.tally),
            observed: folder.observed.clone(),
        })
    }
}
