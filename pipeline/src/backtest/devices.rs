//! A backtest's device lane: the forecaster, with tables and scorers where a live run has topics.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use anyhow::Result;
use flowseer_operators::devices::{DeviceForecaster, DeviceOutput, HourWindows};
use flowseer_operators::scoring::{
    AdmissionScores, AdmissionSimulator, Detail, DeviceScorer, DeviceScores, Elephant, Hours, Outcomes,
    Overview, Settled,
};
use flowseer_schemas::contract::Task;
use flowseer_schemas::tables::Table;
use flowseer_schemas::{Hour, Second};

use super::Plan;
use super::feed::{DevicePiece, Piece};
use super::folder::Folder;
use super::parquet::{self, TableWriter};
use super::summary::Trace;
use crate::models::Models;

/// So that a large network's hour is never in memory as messages and columns all at once.
const FORECASTS_PER_WRITE: usize = 8_192;

struct Tables {
    volumes: TableWriter,
    revisions: TableWriter,
    thresholds: TableWriter,
    forecasts: TableWriter,
}

pub struct DeviceLane {
    pub needs: Range<Second>,
    hours: Range<Hour>,
    windows: HourWindows,
    forecaster: DeviceForecaster,
    tables: Option<Tables>,
    outcomes: Outcomes,
    scorer: DeviceScorer,
    overview: Overview,
    admission: AdmissionSimulator,
    trace: Trace,
}

pub struct DeviceResults {
    pub model: Arc<str>,
    pub scores: DeviceScores,
    pub hours: Hours,
    pub elephants: Vec<Elephant>,
    pub admission: Option<AdmissionScores>,
    pub trace: Trace,
}

impl DeviceLane {
    pub fn new(plan: &Plan, models: &Models, folder: Option<&Path>) -> Result<Self> {
        let (settings, hours) =
            (&plan.settings, plan.stretch.start.hour_from()..plan.stretch.end.hour_from());
        let model = models.devices(&models.read(folder, Task::Devices)?, settings)?;
        let mut forecaster = DeviceForecaster::new(settings, model)?;
        let needed = forecaster.limit_to(hours.clone());
        let score_from = plan.score_from.map(Second::hour_from);
        Ok(Self {
            needs: needed.start.first_second()
                ..needed.end.first_second() + settings.devices.grace.as_secs() as i64,
            windows: HourWindows::new(settings),
            forecaster,
            tables: None,
            outcomes: Outcomes::new(&settings.devices, Detail::All, score_from, hours.clone()),
            scorer: DeviceScorer::default(),
            overview: Overview::default(),
            admission: AdmissionSimulator::new(plan.capacity),
            trace: Trace::default(),
            hours,
        })
    }

    pub fn write_to(&mut self, folder: &Folder) -> Result<()> {
        self.tables = Some(Tables {
            volumes: folder.table(Table::Volumes)?,
            revisions: folder.table(Table::Revisions)?,
            thresholds: folder.table(Table::Thresholds)?,
            forecasts: folder.table(Table::DeviceForecasts)?,
        });
        Ok(())
    }

    pub fn run(mut self, input: Receiver<DevicePiece>) -> Result<DeviceResults> {
        for piece in input {
            match piece {
                Piece::Partial(partial) => self.windows.accept(partial, &self.forecaster),
                Piece::Closed(hour) => {
                    let output = self.forecaster.close(*hour)?;
                    self.take(output)?;
                }
            }
            while let Some(output) = self.windows.close_next(&mut self.forecaster)? {
                self.take(output)?;
            }
        }
        while let Some(output) = self.windows.drain_next(&mut self.forecaster)? {
            self.take(output)?;
        }
        self.outcomes.finish().iter().try_for_each(|settled| self.score(settled))?;
        for Tables { volumes, revisions, thresholds, forecasts } in self.tables.into_iter() {
            [volumes, revisions, thresholds, forecasts].into_iter().try_for_each(TableWriter::finish)?;
        }
        let (hours, elephants) = self.overview.finish();
        Ok(DeviceResults {
            model: self.forecaster.model().name.clone(),
            scores: self.scorer.scores(self.outcomes.devices()),
            hours,
            elephants,
            admission: self.admission.scores(),
            trace: self.trace,
        })
    }

    fn take(&mut self, output: DeviceOutput) -> Result<()> {
        let (hour, seconds) =
            (output.origin - 1, |hours: &Range<Hour>| hours.start.first_second()..hours.end.first_second());
        if self.hours.contains(&hour) {
            self.trace.tally.merge(&output.tally);
            self.trace.cover(seconds(&(hour..output.origin)));
        }
        self.trace.note_gaps(output.gap.clone(), &seconds(&self.hours));
        let settled = self.outcomes.observe(&output);
        if let Some(tables) = &mut self.tables {
            let revised = output
                .volumes
                .iter()
                .filter(|volume| volume.hour < hour && self.hours.contains(&volume.hour));
            tables.revisions.write(&Vec::from_iter(revised), parquet::revisions)?;
            let thresholds =
                output.thresholds.iter().filter(|threshold| self.hours.contains(&threshold.hour));
            tables.thresholds.write(&Vec::from_iter(thresholds.cloned()), parquet::thresholds)?;
            let mut forecasts = output.forecasts.into_messages();
            while forecasts.len() > 0 {
                let batch = Vec::from_iter(forecasts.by_ref().take(FORECASTS_PER_WRITE));
                tables.forecasts.write(&batch, parquet::device_forecasts)?;
            }
        }
        settled.iter().try_for_each(|settled| self.score(settled))
    }

    fn score(&mut self, settled: &Settled) -> Result<()> {
        self.scorer.add(settled);
        let Some(tables) = &mut self.tables else { return Ok(()) };
        self.admission.add(settled);
        if self.hours.contains(&settled.hour) {
            self.overview.add(settled, &self.outcomes);
            tables.volumes.write(&self.outcomes.volumes(settled), parquet::volumes)?;
        }
        Ok(())
    }
}
