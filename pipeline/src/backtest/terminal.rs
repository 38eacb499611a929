//! A backtest's main scores, for a terminal.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use flowseer_evaluation::scoring::Errors;
use flowseer_operators::tally::Counter;
use tracing::info;

use super::folder::REPORT;
use super::summary::Summary;
use super::verdict::Finding;

pub fn print(summary: &Summary, folder: &Path, took: Duration) -> Result<()> {
    summary.observed.warn();
    let speed = match summary.observed.tally.get(Counter::Records) {
        0 => String::new(),
        records => format!(", {:.0} records a second", records as f64 / took.as_secs_f64()),
    };
    info!("wrote {} in {took:.1?}{speed}", folder.display());

    let mut out = std::io::stdout().lock();
    match &summary.scores.devices {
        Some(tasks) if tasks.values().all(|task| task.pooled.f1.f1.is_none()) => {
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
                let task = task.pooled.f1;
                let [model, last, yesterday] = [task.f1, task.f1_last_hour, task.f1_yesterday]
                    .map(|f1| f1.map_or("-".to_owned(), |f1| format!("{f1:.3}")));
                writeln!(out, "  {name:<26}{model:>10}{last:>12}{yesterday:>12}")?;
            }
            writeln!(out)?;
        }
        None => {}
    }
    match summary.scores.loads {
        Some(loads) => {
            writeln!(
                out,
                "{:<28}{:>10}{:>12}{:>12}{:>14}",
                "Loads, error of the median", "model", "last window", "yesterday", "above p90"
            )?;
            let [model, last, yesterday, above] =
                [loads.error, loads.error_last_window, loads.error_yesterday, loads.above_p90]
                    .map(|share| format!("{:.1}%", 100.0 * share));
            writeln!(
                out,
                "  {:<26}{model:>10}{last:>12}{yesterday:>12}{above:>14}\n",
                format!("{} series", loads.series)
            )?;
        }
        None if summary.scores.models.loads.is_empty() => {}
        None => writeln!(out, "Loads: nothing to score; that takes whole windows after the first day.\n")?,
    }
    match &summary.scores.rates {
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
            for (name, scores) in streams {
                let Errors { mae, mae_mean_30s, mae_last_value, coverage, .. } = scores.pooled;
                let name = name.escape_debug().to_string();
                let percent = 100.0 * coverage;
                writeln!(
                    out,
                    "  {name:<26}{mae:>10.3}{mae_mean_30s:>12.3}{mae_last_value:>12.3}{percent:>13.1}%"
                )?;
            }
            writeln!(out)?;
        }
        None => {}
    }
    let exporters = summary.observed.exporter_lines();
    if !exporters.is_empty() {
        writeln!(out, "{}\n", exporters.join("\n"))?;
    }
    for (counter, amount) in summary.observed.tally.iter() {
        writeln!(out, "{amount:>20}  {}", counter.meaning())?;
    }
    writeln!(out, "\n{}", summary.headline)?;
    for Finding { subject, text, .. } in &summary.verdict {
        writeln!(out, "  {}: {}", subject.escape_debug(), text.replace(char::is_control, " "))?;
    }
    Ok(writeln!(out, "The report is {}", folder.join(REPORT).display())?)
}
