//! `flowseer backtest`: the live pipeline's operators, driven from files or from a stretch of a topic.
//!
//! ```text
//! files or topic ─▶ aggregator ─┬▶ device lane ─▶ tables, scores ─┬▶ scores.json, report.html
//!                               └▶ rate lane ───▶ tables, scores ─┘
//! ```
//!
//! Each lane has a thread. A second set of models gets lanes of its own, which only score.

mod devices;
mod feed;
mod files;
mod folder;
mod parquet;
mod rates;
mod report;
mod summary;
mod terminal;
mod topic;
mod verdict;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use flowseer_operators::aggregate::Lanes;
use flowseer_operators::settings::Settings;
use flowseer_operators::tally::Counter;
use flowseer_schemas::Second;

use self::devices::DeviceLane;
use self::feed::{Feed, channel};
use self::folder::Folder;
use self::rates::RateLane;
use self::summary::{Results, Summary};
use crate::clock::{self, time_argument};
use crate::config::Config;
use crate::files::{Inputs, Kind};
use crate::models::Models;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Only {
    Devices,
    Rates,
}

#[derive(clap::Args)]
pub struct Args {
    /// Captures, files of flows, or tables with `time,device,bytes` or `time,flows[,stream]`; or folders of them
    #[arg(required_unless_present = "topic", conflicts_with_all = ["topic", "from", "to"], value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A flows topic to read, in place of files. The live pipeline is not disturbed
    #[arg(long, requires_all = ["from", "to"])]
    topic: Option<String>,
    /// The receive time at which the topic's stretch starts
    #[arg(long, value_name = "TIME", value_parser = time_argument)]
    from: Option<Second>,
    /// The receive time before which it ends
    #[arg(long, value_name = "TIME", value_parser = time_argument)]
    to: Option<Second>,
    /// Where the results go; those of an earlier backtest there are replaced
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Run one lane alone
    #[arg(long)]
    only: Option<Only>,
    /// A folder of models, as `train` writes it [default: the built-in models]
    #[arg(long, value_name = "DIR")]
    models: Option<PathBuf>,
    /// A second folder of models, scored beside the first in the same pass
    #[arg(long, value_name = "DIR")]
    against: Option<PathBuf>,
    /// The first origin that is scored
    #[arg(long, value_name = "TIME", value_parser = time_argument)]
    score_from: Option<Second>,
    /// For the simulated admission, in bytes an hour [default: the 90th percentile of earlier hours' totals]
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..))]
    capacity: Option<u64>,
}

/// What every lane goes by.
struct Plan {
    settings: Settings,
    /// The output is that of this time.
    stretch: Range<Second>,
    score_from: Option<Second>,
    capacity: Option<u64>,
}

/// One set of models at work.
struct Entrant {
    devices: Option<DeviceLane>,
    rates: Option<RateLane>,
}

impl Entrant {
    fn new(plan: &Plan, lanes: Lanes, models: &Models, folder: Option<&Path>) -> Result<Self> {
        Ok(Self {
            devices: lanes.devices.then(|| DeviceLane::new(plan, models, folder)).transpose()?,
            rates: lanes.rates.then(|| RateLane::new(plan, models, folder)).transpose()?,
        })
    }

    /// The receive times that its lanes have to see.
    fn needs(&self) -> impl Iterator<Item = Range<Second>> {
        self.devices
            .iter()
            .map(|lane| lane.needs.clone())
            .chain(self.rates.iter().map(|lane| lane.needs.clone()))
    }
}

impl Args {
    fn stretch(&self, settings: &Settings) -> Result<Range<Second>> {
        let Some((from, to)) = self.from.zip(self.to) else { return Ok(Second::ALL) };
        // The last seconds may still be on their way to some partitions.
        let present = clock::now().second() - settings.flows.collector_timeout.as_secs() as i64;
        ensure!(from < to, "--from, {from}, must be before --to, {to}");
        ensure!(from < present, "--from, {from}, is not in the past");
        Ok(from..to.min(present))
    }

    fn lanes(&self, inputs: Option<&Inputs>) -> Result<Lanes> {
        let has = |kind| inputs.is_none_or(|inputs| inputs.has(kind) || !inputs.has_tables());
        let lanes = Lanes {
            devices: has(Kind::Volumes) && self.only != Some(Only::Rates),
            rates: has(Kind::Rates) && self.only != Some(Only::Devices),
        };
        ensure!(
            lanes.devices || lanes.rates,
            "--only leaves nothing to do: the input has no series for that lane"
        );
        Ok(lanes)
    }
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    let (started, settings) = (Instant::now(), config.settings());
    let plan = Plan {
        stretch: args.stretch(&settings)?,
        settings,
        score_from: args.score_from,
        capacity: args.capacity,
    };
    let models = Models::open(&config.inference)?;
    let inputs = args.topic.is_none().then(|| Inputs::find(&args.files)).transpose()?;
    let lanes = args.lanes(inputs.as_ref())?;
    let mut entrants = vec![Entrant::new(&plan, lanes, &models, args.models.as_deref())?];
    if let Some(folder) = &args.against {
        entrants.push(Entrant::new(&plan, lanes, &models, Some(folder))?);
    }
    let needs =
        entrants.iter().flat_map(Entrant::needs).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));

    let mut folder = Folder::create(&args.out, inputs.as_ref())?;
    folder.observed.tally.add(Counter::SkippedFiles, inputs.as_ref().map_or(0, |inputs| inputs.skipped));
    entrants[0].devices.iter_mut().try_for_each(|lane| lane.write_to(&folder))?;
    entrants[0].rates.iter_mut().try_for_each(|lane| lane.write_to(&folder))?;
    let (input, mut results) = race(entrants, &mut folder, |feed| match (&inputs, &args.topic) {
        (Some(inputs), _) => files::replay(inputs, &plan.settings, lanes, feed),
        (None, topic) => {
            let (topic, needs) = (topic.as_deref().unwrap_or_default(), needs.unwrap_or(Second::ALL));
            topic::replay(config, topic, &plan, needs, lanes, feed)
        }
    })?;
    let summary = Summary::new(&plan, input, results.remove(0), results.pop(), &mut folder)?;
    folder.finish(&summary)?;
    terminal::print(&summary, &args.out, started.elapsed())
}

/// Runs all lanes on what `replay` feeds them.
fn race<T>(
    entrants: Vec<Entrant>,
    folder: &mut Folder,
    replay: impl FnOnce(&mut Feed<'_>) -> Result<T>,
) -> Result<(T, Vec<Results>)> {
    fn join<T>(thread: Option<std::thread::ScopedJoinHandle<'_, Result<T>>>) -> Result<Option<T>> {
        thread.map(|thread| thread.join().unwrap_or_else(|_| Err(anyhow!("a lane panicked")))).transpose()
    }
    std::thread::scope(|scope| {
        let (mut feed, mut threads) = (Feed { folder, devices: Vec::new(), rates: Vec::new() }, Vec::new());
        for Entrant { devices, rates } in entrants {
            let devices = devices.map(|lane| (lane, channel(&mut feed.devices)));
            let rates = rates.map(|lane| (lane, channel(&mut feed.rates)));
            threads.push((
                devices.map(|(lane, input)| scope.spawn(|| lane.run(input))),
                rates.map(|(lane, input)| scope.spawn(|| lane.run(input))),
            ));
        }
        let replayed = replay(&mut feed);
        drop(feed);
        // A lane's failure comes first, since it is why the replay could not go on.
        let results = threads
            .into_iter()
            .map(|(devices, rates)| Ok(Results { devices: join(devices)?, rates: join(rates)? }));
        let results = results.collect::<Result<_>>()?;
        Ok((replayed?, results))
    })
}
