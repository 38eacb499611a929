//! `flowseer backtest`: the live pipeline's operators, driven from files.

mod folder;
mod lanes;
mod parquet;
mod summary;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use flowseer_operators::aggregate::{Aggregator, Gathered, Lanes};
use flowseer_operators::device::Device;
use flowseer_operators::devices::{ClosedHour, HourWindows, Traffic};
use flowseer_operators::partial::Partial;
use flowseer_operators::rates::SecondWindows;
use flowseer_operators::settings::Settings;
use flowseer_operators::tally::Counter;
use flowseer_schemas::messages::Rate;
use flowseer_schemas::{Hour, Second};

use self::folder::Folder;
use self::lanes::{DeviceLane, RateLane};
use self::summary::Summary;
use crate::config::Config;
use crate::files::recording::{Event, Recording};
use crate::files::table::{Point, Tables};
use crate::files::{self, Kind, cells, progress_bar};
use crate::models::Models;

const DATAGRAMS_PER_STEP: usize = 8_192;
const RATES_PER_STEP: usize = 8_192;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Only {
    Devices,
    Rates,
}

#[derive(clap::Args)]
pub struct Args {
    /// Captures, or tables in CSV or Parquet with `time,device,bytes` or `time,flows[,stream]`
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where the results go; those of an earlier backtest there are replaced
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Run one lane alone
    #[arg(long)]
    only: Option<Only>,
    /// A folder with active.onnx, elephant.onnx and rates.onnx [default: the built-in models]
    #[arg(long, value_name = "DIR")]
    models: Option<PathBuf>,
    /// The first origin that is scored
    #[arg(long, value_name = "TIME", value_parser = cells::time_argument)]
    score_from: Option<Second>,
}

enum Input {
    Flows(Recording),
    Tables(Tables),
}

struct Backtest {
    devices: Option<DeviceLane>,
    rates: Option<RateLane>,
    folder: Folder,
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    let (started, settings) = (Instant::now(), config.settings());
    let models = Models::open(&config.inference, args.models.as_deref())?;
    let kinds = args.files.iter().map(|path| files::kind(path)).collect::<Result<Vec<_>>>()?;
    let input = if kinds.contains(&Kind::Capture) {
        Input::Flows(Recording::open(&args.files)?)
    } else {
        Input::Tables(Tables::read(&args.files)?)
    };
    let (has_volumes, has_rates) = match &input {
        Input::Flows(_) => (true, true),
        Input::Tables(tables) => (!tables.volumes.is_empty(), !tables.rates.is_empty()),
    };
    let lanes = Lanes {
        devices: has_volumes && args.only != Some(Only::Rates),
        rates: has_rates && args.only != Some(Only::Devices),
    };
    ensure!(
        lanes.devices || lanes.rates,
        "--only leaves nothing to do: the input has no series for that lane"
    );

    let device_forecaster = lanes.devices.then(|| models.device_forecaster(&settings)).transpose()?;
    let rate_forecaster = lanes.rates.then(|| models.rate_forecaster(&settings)).transpose()?;
    let folder = Folder::create(&args.out, &args.files)?;
    let mut backtest = Backtest {
        devices: device_forecaster
            .map(|forecaster| DeviceLane::new(forecaster, &settings, args.score_from, &folder))
            .transpose()?,
        rates: rate_forecaster
            .map(|forecaster| RateLane::new(forecaster, args.score_from, &folder))
            .transpose()?,
        folder,
    };
    match input {
        Input::Flows(recording) => backtest.replay_flows(recording, &settings, lanes)?,
        Input::Tables(tables) => backtest.replay_tables(tables)?,
    }

    let Backtest { devices, rates, folder } = backtest;
    let (devices, rates) =
        (devices.map(DeviceLane::finish).transpose()?, rates.map(RateLane::finish).transpose()?);
    let summary = Summary::new(&settings, devices, rates, folder.tally.clone());
    folder.finish(&summary)?;
    summary.print(&args.out, started.elapsed())
}

impl Backtest {
    fn replay_flows(&mut self, mut recording: Recording, settings: &Settings, lanes: Lanes) -> Result<()> {
        let mut aggregator = Aggregator::new(settings, lanes)?;
        let mut windows = (HourWindows::new(&settings.devices), SecondWindows::new(&settings.rates));
        let mut datagrams = 0;
        while let Some(event) = recording.next()? {
            match event {
                Event::Datagram { packet, heartbeat } => {
                    heartbeat.iter().try_for_each(|heartbeat| aggregator.heartbeat(0, heartbeat))?;
                    if let Err(fault) = aggregator.datagram(0, packet.datagram())? {
                        self.folder.set_aside(Counter::UndecodableMessages, packet.rejected(fault))?;
                    }
                    datagrams += 1;
                    if datagrams % DATAGRAMS_PER_STEP == 0 {
                        self.close_windows(aggregator.drain(0, 1)?, &mut windows, false)?;
                    }
                }
                Event::NotUdp => self.folder.tally.add(Counter::SkippedPackets, 1),
                Event::Unreadable(rejected) => {
                    self.folder.set_aside(Counter::UndecodableMessages, rejected)?
                }
            }
        }
        self.close_windows(aggregator.drain(0, 1)?, &mut windows, true)?;
        match (self.folder.tally.get(Counter::Records), &self.folder.first_rejected) {
            (0, Some(first)) => bail!("the input holds no flow record; {first}"),
            (0, None) => bail!("the input holds no flow record"),
            _ => Ok(()),
        }
    }

    fn close_windows(
        &mut self,
        gathered: Gathered,
        (hours, seconds): &mut (HourWindows, SecondWindows),
        at_end: bool,
    ) -> Result<()> {
        let Gathered { sums, counts, report, tally } = gathered;
        self.folder.tally.merge(&tally);
        if let Some(lane) = &mut self.devices {
            hours.accept(Partial { rows: sums, report: report.clone() });
            while let Some(closed) = hours.close_next().or_else(|| at_end.then(|| hours.drain_next())?) {
                lane.close(closed, &mut self.folder)?;
            }
        }
        if let Some(lane) = &mut self.rates {
            seconds.accept(Partial { rows: counts, report });
            let next = if at_end { SecondWindows::drain_next } else { SecondWindows::close_next };
            while let Some(rates) = next(seconds, &mut self.folder.tally) {
                lane.observe(rates, &mut self.folder)?;
            }
        }
        Ok(())
    }

    /// Rows that share a window and a name add up.
    fn replay_tables(&mut self, Tables { volumes, rates, rejected }: Tables) -> Result<()> {
        rejected
            .into_iter()
            .try_for_each(|rejected| self.folder.set_aside(Counter::UnreadableRows, rejected))?;
        let progress = progress_bar((volumes.len() + rates.len()) as u64, "forecasting");
        if let Some(lane) = &mut self.devices {
            let mut next = None;
            for points in volumes.chunk_by(|a, b| a.time.hour() == b.time.hour()) {
                let hour = points[0].time.hour();
                for gap in next.replace(hour + 1).unwrap_or(hour).0..hour.0 {
                    lane.close(ClosedHour { hour: Hour(gap), ..ClosedHour::default() }, &mut self.folder)?;
                }
                let mut traffic = BTreeMap::<_, Traffic>::new();
                for Point { name, value, .. } in points {
                    traffic
                        .entry((Device::Named(name.clone()), hour))
                        .or_default()
                        .add(Traffic { bytes: *value, sent: true });
                }
                lane.close(ClosedHour { hour, observed: Some(1.0), traffic }, &mut self.folder)?;
                progress.inc(points.len() as u64);
            }
        }
        if let Some(lane) = &mut self.rates {
            let mut rows = rates.chunk_by(|a, b| (a.time, &a.name) == (b.time, &b.name)).map(|points| {
                let flows = points
                    .iter()
                    .fold(0, |sum: u64, point| sum.saturating_add(point.value))
                    .min(i64::MAX as u64);
                Rate { second: points[0].time, stream: points[0].name.clone(), flows }
            });
            while let batch = rows.by_ref().take(RATES_PER_STEP).collect::<Vec<_>>()
                && !batch.is_empty()
            {
                progress.inc(batch.len() as u64);
                lane.observe(batch, &mut self.folder)?;
            }
        }
        Ok(())
    }
}
