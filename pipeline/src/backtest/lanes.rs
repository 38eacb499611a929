//! Each lane of a backtest: its forecaster, with files and a scorer where a live run has topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use flowseer_operators::devices::{DeviceForecaster, DeviceOutput};
use flowseer_operators::rates::RateForecaster;
use flowseer_operators::scoring::{DeviceScorer, DeviceScores, RateScorer, SettledHour, StreamScores};
use flowseer_operators::settings::Settings;
use flowseer_schemas::messages::Rate;
use flowseer_schemas::tables::Table;
use flowseer_schemas::{Hour, Second};

use super::folder::Folder;
use super::parquet::{self, TableWriter};

pub struct DeviceLane {
    pub forecaster: DeviceForecaster,
    scorer: DeviceScorer,
    volumes: TableWriter,
    revisions: TableWriter,
    thresholds: TableWriter,
    forecasts: TableWriter,
}

impl DeviceLane {
    pub fn new(
        forecaster: DeviceForecaster,
        settings: &Settings,
        score_from: Option<Second>,
        folder: &Folder,
    ) -> Result<Self> {
        Ok(Self {
            forecaster,
            scorer: DeviceScorer::new(
                &settings.devices,
                score_from.map(|from| (from + (Hour::SECONDS - 1)).hour()),
            ),
            volumes: folder.table(Table::Volumes)?,
            revisions: folder.table(Table::Revisions)?,
            thresholds: folder.table(Table::Thresholds)?,
            forecasts: folder.table(Table::DeviceForecasts)?,
        })
    }

    pub fn write(&mut self, output: DeviceOutput, folder: &mut Folder) -> Result<()> {
        folder.observed.tally.merge(&output.tally);
        folder.gaps.write(output.gap.as_slice(), parquet::gaps)?;
        let revisions: Vec<_> =
            output.volumes.iter().filter(|volume| volume.hour + 1 < volume.as_of).collect();
        self.revisions.write(&revisions, parquet::revisions)?;
        self.thresholds.write(&output.thresholds, parquet::thresholds)?;
        self.forecasts.write(&output.forecasts, parquet::device_forecasts)?;
        let settled = self.scorer.observe(&output);
        self.write_settled(&settled)
    }

    fn write_settled(&mut self, hours: &[SettledHour]) -> Result<()> {
        self.volumes.write(&hours.iter().flat_map(SettledHour::values).collect::<Vec<_>>(), parquet::volumes)
    }

    pub fn finish(mut self) -> Result<DeviceScores> {
        let settled = self.scorer.finish();
        self.write_settled(&settled)?;
        [self.volumes, self.revisions, self.thresholds, self.forecasts]
            .into_iter()
            .try_for_each(TableWriter::finish)?;
        Ok(self.scorer.scores)
    }
}

pub struct RateLane {
    forecaster: RateForecaster,
    scorer: RateScorer,
    rates: TableWriter,
    forecasts: TableWriter,
    anomalies: TableWriter,
}

impl RateLane {
    pub fn new(forecaster: RateForecaster, score_from: Option<Second>, folder: &Folder) -> Result<Self> {
        let (rates, forecasts) = (folder.table(Table::Rates)?, folder.table(Table::RateForecasts)?);
        Ok(Self {
            forecaster,
            scorer: RateScorer::new(score_from),
            rates,
            forecasts,
            anomalies: folder.table(Table::Anomalies)?,
        })
    }

    pub fn observe(&mut self, rates: Vec<Rate>, folder: &mut Folder) -> Result<()> {
        let output = self.forecaster.observe(rates)?;
        folder.gaps.write(&output.gaps, parquet::gaps)?;
        self.rates.write(&output.rates, parquet::rates)?;
        self.forecasts.write(&output.forecasts, parquet::rate_forecasts)?;
        self.anomalies.write(&output.anomalies, parquet::anomalies)?;
        self.scorer.observe(output);
        Ok(())
    }

    pub fn finish(mut self) -> Result<BTreeMap<Arc<str>, StreamScores>> {
        self.anomalies.write(&self.forecaster.finish(), parquet::anomalies)?;
        [self.rates, self.forecasts, self.anomalies].into_iter().try_for_each(TableWriter::finish)?;
        Ok(self.scorer.scores())
    }
}
