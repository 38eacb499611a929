//! All that a backtest has found: the content of scores.json, which the report and the terminal only show.

use anyhow::Result;
use flowseer_evaluation::scoring::{AdmissionScores, Elephant, Hours};
use flowseer_schemas::Second;
use flowseer_schemas::contract::Definitions;
use flowseer_schemas::messages::Gap;
use flowseer_schemas::tables::{self, Table};
use serde::Serialize;

use super::devices::DeviceResults;
use super::folder::Folder;
use super::parquet;
use super::plan::{LISTED, Plan, Trace};
use super::rates::{Anomalies, RateResults};
use super::verdict::{self, Finding, Scores};
use crate::observed::{Observed, QualityIssue, quality};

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

#[derive(Serialize)]
struct Gaps {
    count: usize,
    longest: Vec<Gap>,
}

/// What the report shows beside the scores.
#[derive(Default, Serialize)]
struct Highlights {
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
    highlights: Highlights,
    gaps: Gaps,
    quality: Vec<QualityIssue>,
    #[serde(flatten)]
    pub observed: Observed,
}

impl Results {
    fn into_parts(self) -> (Scores, Highlights, Vec<Trace>) {
        let mut scores = Scores::default();
        let mut highlights = Highlights::default();
        let mut traces = Vec::new();
        if let Some(stage) = self.devices {
            (scores.models.devices, scores.devices) = (vec![stage.model], Some(stage.scores));
            (highlights.hours, highlights.elephants, highlights.admission) =
                (Some(stage.hours), stage.elephants, stage.admission);
            traces.push(stage.trace);
        }
        if let Some(stage) = self.rates {
            (scores.models.rates, scores.rates, highlights.anomalies) =
                (stage.models, Some(stage.scores), stage.anomalies);
            traces.push(stage.trace);
        }
        (scores, highlights, traces)
    }
}

impl Summary {
    /// It also writes the gaps, which both stages have a part in.
    pub fn new(
        plan: &Plan,
        input: Input,
        own: Results,
        against: Option<Results>,
        folder: &mut Folder,
    ) -> Result<Self> {
        let (scores, highlights, traces) = own.into_parts();
        let against = against.map(|results| results.into_parts().0);
        // The rate stage's, if there is one, is to the second.
        let covered = traces.iter().rev().find_map(|trace| trace.covered.clone());
        for trace in &traces {
            folder.observed.tally.merge(&trace.tally);
            folder.observed.overlaps.add(&trace.overlaps.0);
        }
        let mut gaps = Vec::from_iter(traces.into_iter().flat_map(|trace| trace.gaps));
        let mut table = folder.table(Table::Gaps)?;
        table.write(&gaps, parquet::gaps)?;
        table.finish()?;
        let count = gaps.len();
        gaps.sort_by_key(|gap| gap.start - gap.end);
        gaps.truncate(LISTED);

        let (headline, verdict) = verdict::judge(&scores, highlights.admission.as_ref(), against.as_ref());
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
            highlights,
            gaps: Gaps { count, longest: gaps },
            quality: quality(&folder.observed.tally),
            observed: folder.observed.clone(),
        })
    }
}
