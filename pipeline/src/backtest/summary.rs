//! A backtest's scores beside the baselines: scores.json, and the same for a terminal.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flowseer_operators::scoring::{DeviceScores, StreamScores, TaskScores};
use flowseer_operators::settings::Settings;
use flowseer_operators::tally::Counter;
use flowseer_schemas::contract::Definitions;
use flowseer_schemas::tables;
use serde::Serialize;
use tracing::info;

use crate::observed::Observed;

#[derive(Serialize)]
struct F1 {
    f1: Option<f64>,
    f1_last_hour: Option<f64>,
    f1_yesterday: Option<f64>,
}

#[derive(Serialize)]
pub struct Summary {
    format: u32,
    definitions: Definitions,
    devices: Option<BTreeMap<&'static str, F1>>,
    rates: Option<BTreeMap<Arc<str>, StreamScores>>,
    #[serde(flatten)]
    observed: Observed,
}

impl Summary {
    pub fn new(
        settings: &Settings,
        devices: Option<DeviceScores>,
        rates: Option<BTreeMap<Arc<str>, StreamScores>>,
        observed: Observed,
    ) -> Self {
        let f1 = |task: TaskScores| F1 {
            f1: task.model.f1(),
            f1_last_hour: task.last_hour.f1(),
            f1_yesterday: task.yesterday.f1(),
        };
        let devices =
            devices.map(|scores| [("active", f1(scores.active)), ("elephant", f1(scores.elephant))].into());
        Self {
            format: tables::VERSION,
            definitions: settings.threshold.definitions(),
            devices,
            rates,
            observed,
        }
    }

    pub fn print(&self, folder: &Path, took: Duration) -> Result<()> {
        self.observed.warn();
        let speed = match self.observed.tally.get(Counter::Records) {
            0 => String::new(),
            records => format!(", {:.0} records a second", records as f64 / took.as_secs_f64()),
        };
        info!("wrote {} in {took:.1?}{speed}", folder.display());

        let mut out = std::io::stdout().lock();
        match &self.devices {
            Some(tasks) if tasks.values().all(|task| task.f1.is_none()) => {
                writeln!(
                    out,
                    "Devices: nothing to score; that takes whole hours after the first day, or after --score-from.\n"
                )?;
            }
            Some(tasks) => {
                writeln!(
                    out,
                    "{:<28}{:>10}{:>12}{:>12}",
                    "Devices, F1 of all steps", "model", "last hour", "yesterday"
                )?;
                for (name, task) in tasks {
                    let [model, last, yesterday] = [task.f1, task.f1_last_hour, task.f1_yesterday]
                        .map(|f1| f1.map_or("-".to_owned(), |f1| format!("{f1:.3}")));
                    writeln!(out, "  {name:<26}{model:>10}{last:>12}{yesterday:>12}")?;
                }
                writeln!(out)?;
            }
            None => {}
        }
        match &self.rates {
            Some(streams) if streams.is_empty() => {
                writeln!(
                    out,
                    "Rates: nothing to score; that takes some minutes with a count for every second.\n"
                )?;
            }
            Some(streams) => {
                writeln!(
                    out,
                    "{:<28}{:>10}{:>12}{:>12}{:>14}",
                    "Rates, mean absolute error", "model", "30 s mean", "last value", "in interval"
                )?;
                for (name, StreamScores { mae, mae_mean_30s, mae_last_value, coverage, .. }) in streams {
                    let (name, percent) = (name.escape_debug().to_string(), 100.0 * coverage);
                    writeln!(
                        out,
                        "  {name:<26}{mae:>10.3}{mae_mean_30s:>12.3}{mae_last_value:>12.3}{percent:>13.1}%"
                    )?;
                }
                writeln!(out)?;
            }
            None => {}
        }
        let exporters = self.observed.exporter_lines();
        if !exporters.is_empty() {
            writeln!(out, "{}\n", exporters.join("\n"))?;
        }
        for (counter, amount) in self.observed.tally.iter() {
            writeln!(out, "{amount:>20}  {}", counter.meaning())?;
        }
        Ok(())
    }
}
