//! A backtest's rate stage: the forecaster, with tables and scorers where a live run has topics.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use anyhow::Result;
use flowseer_evaluation::scoring::{RateOutcomes, StreamScorer, StreamScores};
use flowseer_operators::forecast::RateOutput;
use flowseer_operators::stage::{HasRoom, RateStage, Stage};
use flowseer_schemas::Second;
use flowseer_schemas::contract::Task;
use flowseer_schemas::messages::Anomaly;
use flowseer_schemas::tables::Table;
use serde::Serialize;

use super::feed::RatePiece;
use super::folder::Folder;
use super::parquet::{self, TableWriter};
use super::plan::{LISTED, Plan, Trace};
use crate::models::Models;

struct Tables {
    rates: TableWriter,
    forecasts: TableWriter,
    anomalies: TableWriter,
}

#[derive(Default, Serialize)]
pub struct Anomalies {
    count: u64,
    /// By the flows that came too many or too few.
    largest: Vec<Anomaly>,
}

pub struct RateRun {
    pub needs: Range<Second>,
    stage: RateStage,
    recorder: Recorder,
}

/// Writes and scores what the stage puts out.
struct Recorder {
    stretch: Range<Second>,
    score_from: Option<Second>,
    interval: f64,
    tables: Option<Tables>,
    outcomes: RateOutcomes,
    scorers: BTreeMap<Arc<str>, StreamScorer>,
    anomalies: Anomalies,
    trace: Trace,
}

pub struct RateResults {
    pub models: Vec<Arc<str>>,
    pub scores: BTreeMap<Arc<str>, StreamScores>,
    pub anomalies: Anomalies,
    pub trace: Trace,
}

impl RateRun {
    pub fn new(plan: &Plan, models: &Models, folder: Option<&Path>) -> Result<Self> {
        let settings = &plan.settings.rates;
        let mut stage =
            RateStage::new(settings, models.rates(&models.read(folder, Task::Rates)?, &plan.settings)?);
        let needed = stage.forecaster.limit_to(plan.stretch.clone());
        Ok(Self {
            needs: needed.start..needed.end + (settings.grace + settings.max_quiet).as_secs() as i64,
            stage,
            recorder: Recorder {
                stretch: plan.stretch.clone(),
                score_from: plan.score_from,
                interval: settings.interval,
                tables: None,
                outcomes: RateOutcomes::default(),
                scorers: BTreeMap::new(),
                anomalies: Anomalies::default(),
                trace: Trace::default(),
            },
        })
    }

    pub fn write_to(&mut self, folder: &Folder) -> Result<()> {
        let rates = folder.table(Table::Rates)?;
        let forecasts = folder.table(Table::RateForecasts)?;
        self.recorder.tables = Some(Tables { rates, forecasts, anomalies: folder.table(Table::Anomalies)? });
        Ok(())
    }

    pub fn run(self, input: Receiver<RatePiece>) -> Result<RateResults> {
        let Self { mut stage, mut recorder, .. } = self;
        for piece in input {
            match piece {
                RatePiece::Counts(counts) => counts.into_iter().for_each(|counts| stage.accept(counts)),
                RatePiece::Closed(rates) => recorder.take(stage.forecaster.observe(rates)?)?,
            }
            stage.run(|output| recorder.take(output).map(|()| HasRoom::Yes))?;
        }
        stage.end_input();
        stage.run(|output| recorder.take(output).map(|()| HasRoom::Yes))?;
        recorder.finish(stage.forecaster.models().iter().map(|model| model.name.clone()).collect())
    }
}

impl Recorder {
    fn finish(self, models: Vec<Arc<str>>) -> Result<RateResults> {
        for Tables { rates, forecasts, anomalies } in self.tables.into_iter() {
            [rates, forecasts, anomalies].into_iter().try_for_each(TableWriter::finish)?;
        }
        Ok(RateResults {
            models,
            scores: self
                .scorers
                .into_iter()
                .map(|(name, scorer)| (name, scorer.scores(self.interval)))
                .collect(),
            anomalies: self.anomalies,
            trace: self.trace,
        })
    }

    fn take(
        &mut self,
        RateOutput { rates, mut forecasts, mut anomalies, gaps, tally }: RateOutput,
    ) -> Result<()> {
        if rates.last().is_none_or(|rate| self.stretch.contains(&rate.second)) {
            self.trace.tally.merge(&tally);
        }
        forecasts.retain(|forecast| self.stretch.contains(&forecast.origin));
        anomalies.retain(|event| event.end.is_some() && self.stretch.contains(&event.start));
        let [first, end] = [self.stretch.start, self.stretch.end]
            .map(|edge| rates.partition_point(|rate| rate.second < edge));
        let within = &rates[first..end];
        if let Some((first, last)) = within.first().zip(within.last()) {
            self.trace.cover(first.second..last.second + 1);
        }
        self.trace.note_gaps(gaps, &self.stretch);
        if let Some(tables) = &mut self.tables {
            tables.rates.write(within, parquet::rates)?;
            tables.forecasts.write(&forecasts, parquet::rate_forecasts)?;
            tables.anomalies.write(&anomalies, parquet::anomalies)?;
        }
        self.anomalies.add(anomalies);
        forecasts.retain(|forecast| Some(forecast.origin) >= self.score_from);
        self.outcomes.observe(&rates, forecasts, |outcome| {
            self.scorers.entry(outcome.forecast.stream.clone()).or_default().add(&outcome);
        });
        Ok(())
    }
}

impl Anomalies {
    fn add(&mut self, events: Vec<Anomaly>) {
        let size = |event: &Anomaly| {
            (event.seen - event.expected).abs() * (event.end.unwrap_or(event.start) - event.start) as f64
        };
        self.count += events.len() as u64;
        self.largest.extend(events);
        self.largest.sort_by(|a, b| size(b).total_cmp(&size(a)));
        self.largest.truncate(LISTED);
    }
}
