//! `flowseer run`: each role on a thread of its own, joined by Kafka topics.

mod aggregate;
mod alignment;
mod cadence;
mod dead_letters;
pub mod deployment;
mod device_models;
mod devices;
mod host;
mod idle;
mod loads;
mod models_in_force;
mod moves;
mod rates;
mod relay;
pub mod settings;
mod sums;
pub mod wiring;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use flowseer_decoding::message::Format;
use flowseer_operators::settings::Settings;
use flowseer_schemas::topics::Topic;
use tracing::warn;

use self::aggregate::AggregateRole;
use self::devices::DeviceRole;
use self::host::Host;
use self::loads::LoadRole;
use self::rates::RateRole;
use self::relay::RelayRole;
use self::settings::StoredSettings;
use crate::config::Config;
use crate::flows_topic::reader::check_format;
use crate::models::Models;
use crate::observed::Observed;
use crate::service::{Service, Task};
use flowseer_kafka::failure::Failure;
use flowseer_kafka::worker::{Role, Wiring, Worker};
use flowseer_kafka::{Cluster, CreationRefused};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum RoleName {
    Aggregate,
    Devices,
    Rates,
    Loads,
}

impl RoleName {
    pub fn wiring(self) -> Wiring {
        match self {
            Self::Aggregate => wiring::AGGREGATE,
            Self::Devices => wiring::DEVICES,
            Self::Rates => wiring::RATES,
            Self::Loads => wiring::LOADS,
        }
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// The parts of the pipeline that this process plays
    #[arg(long, value_delimiter = ',', default_value = "aggregate,devices,rates,loads")]
    pub role: Vec<RoleName>,
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    let service = Service::start(&config.metrics)?;
    let settings = config.settings();
    let stored = StoredSettings::new(&settings, config.kafka.settings_revision);
    // Mistakes in the settings and the models are told before a broker is needed.
    let mut roles = stages(args, config, &stored)?;
    let aggregates = args.role.contains(&RoleName::Aggregate);
    aggregates
        .then(|| AggregateRole::new(&settings, stored.stamps(), config.kafka.idle_after))
        .transpose()?;

    let cluster = Cluster::connect(&config.kafka)?;
    patiently(&service, || cluster.check_coordinators())?;
    if aggregates {
        roles.extend(patiently(&service, || aggregation(&cluster, settings.clone(), &stored, &service))?);
    }
    let topics =
        Vec::from_iter(roles.iter().flat_map(|role| role.wiring().topics()).collect::<BTreeSet<_>>());
    patiently(&service, || cluster.create_topics(&topics))?;

    roles.iter().for_each(|role| service.health.report(role.wiring().name, false));
    let worker = &Worker { cluster: &cluster, host: &Host { service: &service, settings: stored } };
    let outcome = service.run(
        roles.into_iter().map(|mut role| Box::new(move || worker.run(role.as_mut())) as Task<'_>).collect(),
    );
    service.report();
    outcome
}

/// Once a broker has answered, its outages are waited out.
fn patiently<T>(service: &Service, attempt: impl Fn() -> Result<T>) -> Result<T> {
    loop {
        match attempt() {
            Err(error) if Failure::of(&error) != Failure::Permanent && !service.shutdown.requested() => {
                warn!("{error:#}; trying again");
                service.shutdown.sleep(Duration::from_secs(1));
            }
            outcome => return outcome,
        }
    }
}

/// The roles that read the flows topic, which depend on its format.
fn aggregation(
    cluster: &Cluster,
    mut settings: Settings,
    stored: &StoredSettings,
    service: &Service,
) -> Result<Vec<Box<dyn Role<Observed>>>> {
    let kafka = &cluster.config;
    let mut roles = Vec::<Box<dyn Role<Observed>>>::new();
    match cluster.create_topics(&[Topic::Flows]) {
        Ok(()) => {
            settings.flows.format =
                check_format(cluster, wiring::AGGREGATE.name, settings.flows.format, Some(&service.shutdown))?
        }
        // It comes again, with all the other topics that are missing.
        Err(error) if error.is::<CreationRefused>() => {}
        Err(error) => return Err(error),
    }
    if settings.flows.format == Some(Format::Akvorado) {
        ensure!(kafka.flows_topic.is_some(), "Akvorado's topic has to be named in `kafka.flows_topic`");
        roles.push(Box::new(RelayRole::new(&settings.flows, kafka.idle_after)));
    }
    roles.push(Box::new(AggregateRole::new(&settings, stored.stamps(), kafka.idle_after)?));
    Ok(roles)
}

fn stages(args: &Args, config: &Config, stored: &StoredSettings) -> Result<Vec<Box<dyn Role<Observed>>>> {
    let settings = config.settings();
    let plays = |role| args.role.contains(&role);
    let mut roles: Vec<Box<dyn Role<Observed>>> = Vec::new();
    if args.role.iter().any(|&role| role != RoleName::Aggregate) {
        let models = Arc::new(Models::open(&config.inference)?);
        if plays(RoleName::Devices) {
            roles.push(Box::new(DeviceRole::new(&settings, stored.clone(), models.clone())?));
        }
        if plays(RoleName::Rates) {
            roles.push(Box::new(RateRole::new(&settings, stored.clone(), models.clone())?));
        }
        if plays(RoleName::Loads) {
            roles.push(Box::new(LoadRole::new(&settings, stored.clone(), models)?));
        }
    }
    Ok(roles)
}
