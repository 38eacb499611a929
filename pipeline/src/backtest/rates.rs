//! A backtest's rate lane: the forecaster, with tables and scorers where a live run has topics.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use anyhow::Result;
use flowseer_operators::rates::{RateForecaster, RateOutput, SecondWindows};
use flowseer_operators::scoring::{RateOutcomes, StreamScorer, StreamScores};
use flowseer_operators::tally::Tally;
use flowseer_schemas::Second;
use flowseer_schemas::contract::Task;
use flowseer_schemas::messages::{Anomaly, Rate};
use flowseer_schemas::tables::Table;
use serde::Serialize;

use super::Plan;
use super::feed::{Piece, RatePiece};
use super::folder::Folder;
use super::parquet::{self, TableWriter};
use super::summary::{LISTED, Trace};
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

pub struct RateLane {
    pub needs: Range<Second>,
    stretch: Range<Second>,
    score_from: Option<Second>,
    interval: f64,
    windows: SecondWindows,
    forecaster: RateForecaster,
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

impl RateLane {
    pub fn new(plan: &Plan, models: &Models, folder: Option<&Path>) -> Result<Self> {
        let settings = &plan.settings.rates;
        let mut forecaster =
            RateForecaster::new(settings, models.rates(&models.read(folder, Task::Rates)?, &plan.settings)?);
        let needed = forecaster.limit_to(plan.stretch.clone());
        Ok(Self {
            needs: needed.start..needed.end + (settings.grace + settings.max_quiet).as_secs() as i64,
            stretch: plan.stretch.clone(),
            score_from: plan.score_from,
            interval: settings.interval,
            windows: SecondWindows::new(settings),
            forecaster,
            tables: None,
            outcomes: RateOutcomes::default(),
            scorers: BTreeMap::new(),
            anomalies: Anomalies::default(),
            trace: Trace::default(),
        })
    }

    pub fn write_to(&mut self, folder: &Folder) -> Result<()> {
        let (rates, forecasts) = (folder.table(Table::Rates)?, folder.table(Table::RateForecasts)?);
        self.tables = Some(Tables { rates, forecasts, anomalies: folder.table(Table::Anomalies)? });
        Ok(())
    }

    pub fn run(mut self, input: Receiver<RatePiece>) -> Result<RateResults> {
        for piece in input {
            match piece {
                Piece::Partial(partial) => self.windows.accept(partial),
                Piece::Closed(rates) => self.forecast(rates)?,
            }
            self.close(SecondWindows::close_next)?;
        }
        self.close(SecondWindows::drain_next)?;
        let anomalies = self.forecaster.finish();
        self.take(RateOutput { anomalies, ..RateOutput::default() })?;
        for Tables { rates, forecasts, anomalies } in self.tables.into_iter() {
            [rates, forecasts, anomalies].into_iter().try_for_each(TableWriter::finish)?;
        }
        Ok(RateResults {
            models: self.forecaster.models().iter().map(|model| model.name.clone()).collect(),
            scores: self
                .scorers
                .into_iter()
                .map(|(name, scorer)| (name, scorer.scores(self.interval)))
                .collect(),
            anomalies: self.anomalies,
            trace: self.trace,
        })
    }

    fn close(&mut self, next: fn(&mut SecondWindows, &mut Tally) -> Option<Vec<Rate>>) -> Result<()> {
        loop {
            let mut tally = Tally::default();
            let Some(rates) = next(&mut self.windows, &mut tally) else { return Ok(()) };
            if rates.last().is_none_or(|rate| self.stretch.contains(&rate.second)) {
                self.trace.tally.merge(&tally);
            }
            self.forecast(rates)?;
        }
    }

    fn forecast(&mut self, rates: Vec<Rate>) -> Result<()> {
        let output = self.forecaster.observe(rates)?;
        self.take(output)
    }

    fn take(&mut self, RateOutput { rates, mut forecasts, mut anomalies, gaps }: RateOutput) -> Result<()> {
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
