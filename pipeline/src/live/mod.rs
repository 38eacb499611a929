//! `flowseer run`: each role on a thread of its own, joined by Kafka topics.

mod aggregate;
mod dead_letters;
mod lanes;
mod pace;
mod relay;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use flowseer_decoding::message::Format;
use flowseer_schemas::topics::Topic;

use self::aggregate::AggregateRole;
use self::lanes::{DeviceRole, RateRole};
use self::relay::RelayRole;
use crate::config::Config;
use crate::kafka::Cluster;
use crate::kafka::worker::{Role, StoredSettings, Worker};
use crate::models::Models;
use crate::service::{Service, Task};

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
    let (service, mut settings) = (Service::start(&config.metrics)?, config.settings());
    // Mistakes in the settings and the models are told before a broker is needed.
    let mut roles = lanes(args, config)?;
    let aggregates = args.role.contains(&RoleName::Aggregate);
    aggregates.then(|| AggregateRole::new(&settings, config.kafka.idle_after)).transpose()?;

    let cluster = Cluster::connect(&config.kafka)?;
    if aggregates {
        // A refusal comes again below, with all the other topics that are missing.
        if config.kafka.flows_topic.is_some() || cluster.create_topics(&[Topic::Flows]).is_ok() {
            cluster.create_topics(&[Topic::Flows])?;
            settings.flows.format = cluster.check_format(settings.flows.format, &service.shutdown)?;
        }
        if settings.flows.format == Some(Format::Akvorado) {
            ensure!(
                config.kafka.flows_topic.is_some(),
                "Akvorado's topic has to be named in `kafka.flows_topic`"
            );
            roles.push(Box::new(RelayRole::new(settings.flows.max_clock_skew, config.kafka.idle_after)));
        }
        roles.push(Box::new(AggregateRole::new(&settings, config.kafka.idle_after)?));
    }
    let topics: BTreeSet<_> = roles.iter().flat_map(|role| role.wiring().topics()).collect();
    cluster.create_topics(&Vec::from_iter(topics))?;

    roles.iter().for_each(|role| service.health.report(role.wiring().name, false));
    let worker = &Worker {
        cluster: &cluster,
        service: &service,
        settings: StoredSettings::new(&settings, config.kafka.settings_revision),
    };
    let outcome = service.run(
        roles.into_iter().map(|mut role| Box::new(move || worker.run(role.as_mut())) as Task<'_>).collect(),
    );
    service.report();
    outcome
}

fn lanes(args: &Args, config: &Config) -> Result<Vec<Box<dyn Role>>> {
    let (settings, plays) = (config.settings(), |role| args.role.contains(&role));
    let mut roles: Vec<Box<dyn Role>> = Vec::new();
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
