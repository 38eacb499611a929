//! `flowseer backtest`: the live pipeline's operators, driven from files.

mod folder;
mod lanes;
mod parquet;
mod replay;
mod summary;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use flowseer_operators::aggregate::Lanes;
use flowseer_operators::devices::DeviceForecaster;
use flowseer_operators::rates::RateForecaster;
use flowseer_operators::tally::Counter;
use flowseer_schemas::Second;
use flowseer_schemas::contract::Task;

use self::folder::Folder;
use self::lanes::{DeviceLane, RateLane};
use self::summary::Summary;
use crate::config::Config;
use crate::files::{Inputs, Kind, time_argument};
use crate::models::Models;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Only {
    Devices,
    Rates,
}

#[derive(clap::Args)]
pub struct Args {
    /// Captures, files of flows, or tables with `time,device,bytes` or `time,flows[,stream]`; or folders of them
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where the results go; those of an earlier backtest there are replaced
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Run one lane alone
    #[arg(long)]
    only: Option<Only>,
    /// A folder of models, as `train` writes it [default: the built-in models]
    #[arg(long, value_name = "DIR")]
    models: Option<PathBuf>,
    /// The first origin that is scored
    #[arg(long, value_name = "TIME", value_parser = time_argument)]
    score_from: Option<Second>,
}

struct Backtest {
    devices: Option<DeviceLane>,
    rates: Option<RateLane>,
    folder: Folder,
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    let (started, settings) = (Instant::now(), config.settings());
    let models = Models::open(&config.inference, args.models.as_deref())?;
    let inputs = Inputs::find(&args.files)?;
    let has_flows = !inputs.has(Kind::Volumes) && !inputs.has(Kind::Rates);
    let lanes = Lanes {
        devices: (has_flows || inputs.has(Kind::Volumes)) && args.only != Some(Only::Rates),
        rates: (has_flows || inputs.has(Kind::Rates)) && args.only != Some(Only::Devices),
    };
    ensure!(
        lanes.devices || lanes.rates,
        "--only leaves nothing to do: the input has no series for that lane"
    );

    let device_forecaster = || {
        anyhow::Ok(DeviceForecaster::new(
            &settings,
            models.devices(&models.configured(Task::Devices)?, &settings)?,
        )?)
    };
    let rate_forecaster =
        || anyhow::Ok(RateForecaster::new(&settings.rates, models.rates(&models.configured(Task::Rates)?)?));
    let (device_forecaster, rate_forecaster) =
        (lanes.devices.then(device_forecaster).transpose()?, lanes.rates.then(rate_forecaster).transpose()?);
    let mut folder = Folder::create(&args.out, &inputs)?;
    folder.observed.tally.add(Counter::SkippedFiles, inputs.skipped);
    let mut backtest = Backtest {
        devices: device_forecaster
            .map(|forecaster| DeviceLane::new(forecaster, &settings, args.score_from, &folder))
            .transpose()?,
        rates: rate_forecaster
            .map(|forecaster| RateLane::new(forecaster, args.score_from, &folder))
            .transpose()?,
        folder,
    };
    if has_flows {
        backtest.replay_flows(&inputs, &settings, lanes)?;
    } else {
        backtest.replay_volumes(&inputs, settings.flows.calendar()?)?;
        backtest.replay_rates(&inputs, settings.flows.calendar()?)?;
    }

    let Backtest { devices, rates, folder } = backtest;
    let (devices, rates) =
        (devices.map(DeviceLane::finish).transpose()?, rates.map(RateLane::finish).transpose()?);
    let summary = Summary::new(&settings, devices, rates, folder.observed.clone());
    folder.finish(&summary)?;
    summary.print(&args.out, started.elapsed())
}
