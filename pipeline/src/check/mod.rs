//! `flowseer check`: tries all that a run depends on, and says what to mend. It changes nothing.

mod cluster;
mod sample;

use std::process::ExitCode;

use anyhow::Result;
use flowseer_operators::aggregate::{Aggregator, Lanes};
use flowseer_operators::inference::Model;
use flowseer_operators::settings::Settings;
use flowseer_schemas::contract::Task;

use crate::config::Config;
use crate::kafka::Cluster;
use crate::live::{self, RoleName};
use crate::models::Models;

/// Prints each as it is found, since some take a while.
#[derive(Default)]
struct Findings {
    to_mend: usize,
}

impl Findings {
    fn note(&self, subject: &str, text: impl AsRef<str>) {
        println!("note  {subject}: {}", text.as_ref());
    }

    fn tell(&mut self, subject: &str, outcome: Result<String>) {
        match outcome {
            Ok(text) => println!("ok    {subject}: {text}"),
            Err(error) => {
                println!("MEND  {subject}: {}", format!("{error:#}").replace('\n', "\n        "));
                self.to_mend += 1;
            }
        }
    }
}

pub fn run(args: &live::Args, config: &Config) -> ExitCode {
    let (mut findings, settings) = (Findings::default(), config.settings());
    let planned = Aggregator::new(&settings, Lanes::BOTH).map_err(anyhow::Error::from);
    findings
        .tell("settings", planned.map(|_| format!("valid, with {} streams", settings.rates.streams.len())));
    let lanes = [(RoleName::Devices, Task::Devices), (RoleName::Rates, Task::Rates)];
    let tasks =
        Vec::from_iter(lanes.into_iter().filter(|(role, _)| args.role.contains(role)).map(|(_, task)| task));
    match (!tasks.is_empty()).then(|| Models::open(&config.inference)) {
        Some(Ok(models)) => tasks.into_iter().for_each(|task| {
            findings.tell(&format!("models of {}", task.name()), try_models(&models, &settings, task));
        }),
        Some(Err(error)) => findings.tell("models", Err(error)),
        None => {}
    }
    match Cluster::connect(&config.kafka) {
        Ok(cluster) => {
            findings.tell("broker", Ok(format!("{} answers", config.kafka.brokers)));
            args.role.iter().for_each(|role| cluster::check(&cluster, config, role.wiring(), &mut findings));
            if args.role.contains(&RoleName::Aggregate) {
                sample::check(&cluster, config, &mut findings);
            }
        }
        Err(error) => findings.tell("broker", Err(error)),
    }
    if findings.to_mend > 0 {
        println!("To mend: {}.", findings.to_mend);
        return ExitCode::FAILURE;
    }
    println!("Nothing to mend.");
    ExitCode::SUCCESS
}

fn try_models(models: &Models, settings: &Settings, task: Task) -> Result<String> {
    let files = models.read(None, task)?;
    let describe = |model: &Model| format!("{} on provider {}", model.name, model.processor.name());
    Ok(match task {
        Task::Devices => describe(&models.devices(&files, settings)?),
        Task::Rates => Vec::from_iter(models.rates(&files)?.all().iter().map(describe)).join(", "),
    })
}
