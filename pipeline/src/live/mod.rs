//! `flowseer run`: each role on a thread of its own, joined by Kafka topics.

mod aggregate;
mod lanes;

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use flowseer_operators::tally::Tally;
use tracing::{info, warn};

use self::aggregate::AggregateRole;
use self::lanes::{DeviceRole, RateRole};
use crate::clock::Shutdown;
use crate::config::Config;
use crate::kafka::Cluster;
use crate::kafka::worker::{Role, Worker};
use crate::models::Models;

const FIRST_REPORT: Duration = Duration::from_secs(5);
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum RoleName {
    Aggregate,
    Devices,
    Rates,
}

#[derive(clap::Args)]
pub struct Args {
    /// The parts of the pipeline that this process plays
    #[arg(long, value_delimiter = ',', default_value = "aggregate,devices,rates")]
    role: Vec<RoleName>,
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    let shutdown = Shutdown::on_signals()?;
    let roles = roles(args, config)?;
    let cluster = Cluster::connect(&config.kafka)?;
    let topics: BTreeSet<_> = roles
        .iter()
        .map(|role| role.wiring())
        .flat_map(|wiring| [wiring.input, wiring.state].into_iter().chain(wiring.outputs.iter().copied()))
        .collect();
    cluster.create_topics(&Vec::from_iter(topics))?;

    let counted = Mutex::new(Tally::default());
    let lock = || counted.lock().unwrap_or_else(PoisonError::into_inner);
    let worker = Worker { cluster: &cluster, shutdown: &shutdown, committed: &|tally| lock().merge(tally) };
    let result = std::thread::scope(|scope| {
        let threads: Vec<_> = roles
            .into_iter()
            .map(|mut role| {
                scope.spawn({
                    let worker = &worker;
                    move || worker.run(role.as_mut())
                })
            })
            .collect();
        let mut next_report = Instant::now() + FIRST_REPORT;
        // One role's end stops the others, so that the process can be restarted whole.
        while !threads.iter().any(|thread| thread.is_finished()) {
            std::thread::sleep(Duration::from_millis(50));
            if Instant::now() > next_report && report(&lock()) {
                next_report = Instant::now() + REPORT_INTERVAL;
            }
        }
        shutdown.request();
        let results: Vec<_> = threads.into_iter().map(|thread| thread.join()).collect();
        results.into_iter().try_for_each(|result| result.unwrap_or_else(|_| Err(anyhow!("a role panicked"))))
    });
    report(&lock());
    result
}

fn roles(args: &Args, config: &Config) -> Result<Vec<Box<dyn Role>>> {
    let (settings, plays) = (config.settings(), |role| args.role.contains(&role));
    let mut roles: Vec<Box<dyn Role>> = Vec::new();
    if plays(RoleName::Aggregate) {
        roles.push(Box::new(AggregateRole::new(&settings, config.kafka.idle_after)?));
    }
    if plays(RoleName::Devices) || plays(RoleName::Rates) {
        let models = Models::open(&config.inference, None)?;
        if plays(RoleName::Devices) {
            roles.push(Box::new(DeviceRole::new(&settings, models.device_forecaster(&settings)?)));
        }
        if plays(RoleName::Rates) {
            roles.push(Box::new(RateRole::new(&settings, models.rate_forecaster(&settings)?)));
        }
    }
    Ok(roles)
}

/// Logs the counters, and returns whether there were any.
fn report(tally: &Tally) -> bool {
    let counters: Vec<_> =
        tally.iter().map(|(counter, amount)| format!("{}={amount}", counter.name())).collect();
    if !counters.is_empty() {
        info!("committed since the start: {}", counters.join(" "));
    }
    tally.unmatched_warnings().iter().for_each(|warning| warn!("{warning}"));
    !counters.is_empty()
}
