//! `flowseer deploy`: new models for a running pipeline, through Kafka.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flowseer_schemas::contract::Task;
use serde::Deserialize;

use crate::config::Config;
use crate::live::{deployment, wiring};
use crate::models::Models;
use flowseer_kafka::Cluster;
use flowseer_state::models::Files;

#[derive(clap::Args)]
pub struct Args {
    /// As `train` writes it. It replaces all of a role's models; a role that it has no new model for keeps its own
    #[arg(value_name = "DIR", required_unless_present = "reset")]
    folder: Option<PathBuf>,
    /// Go back to the models in `inference.models`, or the built-in ones
    #[arg(long, conflicts_with = "folder")]
    reset: bool,
    /// Deploy even models that `train` found no better than those in use
    #[arg(long)]
    force: bool,
    /// Deploy only the roles whose new models `train` found better, and succeed even if there is none
    #[arg(long, conflicts_with_all = ["force", "reset"])]
    if_better: bool,
}

/// What `train` leaves beside its models.
#[derive(Deserialize)]
struct Training {
    /// By `devices`, `loads` or `rates/STREAM`.
    trained: BTreeMap<String, Verdict>,
}

#[derive(Deserialize)]
struct Verdict {
    better: Option<bool>,
}

/// `train` fills its folder up with models that it did not train, and those must not replace deployed ones.
fn tasks_to_deploy(folder: &Path, args: &Args) -> Result<Vec<Task>> {
    let mut tasks = Vec::from(Task::ALL);
    let report = folder.join("training.json");
    tasks.retain(|task| folder.join(task.file_name()).exists());
    ensure!(!tasks.is_empty(), "{} holds none of devices.onnx, rates.onnx and loads.onnx", folder.display());
    if !report.exists() && !args.if_better {
        return Ok(tasks);
    }
    let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&report)?)?);
    let Training { trained } = read().with_context(|| format!("cannot read {}", report.display()))?;
    let verdicts = |task: Task| {
        trained
            .iter()
            .filter(move |(name, _)| name.starts_with(task.name()))
            .map(|(_, verdict)| verdict.better)
    };
    tasks.retain(|&task| verdicts(task).next().is_some());
    if args.if_better {
        for task in tasks.extract_if(.., |&mut task| verdicts(task).any(|better| better != Some(true))) {
            println!("{}: the models in use stay, since not all new ones were found better", task.name());
        }
        return Ok(tasks);
    }
    let worse = Vec::from_iter(
        trained.iter().filter(|(_, verdict)| verdict.better == Some(false)).map(|(name, _)| name),
    );
    ensure!(
        args.force || worse.is_empty(),
        "`train` found the models for {worse:?} no better than those in use; --force deploys them anyway, and \
         --if-better the other roles'"
    );
    ensure!(!tasks.is_empty(), "{} names no model that was trained", report.display());
    Ok(tasks)
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    let mut roles = Vec::new();
    match &args.folder {
        None => roles.extend(Task::ALL.map(|task| (task, Files::default()))),
        Some(folder) => {
            // The roles check them too, but could only say so in their logs.
            let models = Models::open(&config.inference)?;
            for task in tasks_to_deploy(folder, args)? {
                let files = models.read(Some(folder), task)?;
                models.try_out(task, &files, &config.settings())?;
                roles.push((task, files));
            }
        }
    }

    if roles.is_empty() {
        return Ok(());
    }
    let cluster = Cluster::connect(&config.kafka)?;
    cluster.check_coordinators()?;
    cluster.create_topics(&Vec::from_iter(roles.iter().map(|(task, _)| wiring::of_task(*task).input)))?;
    // One id and one transaction, so that two deployments cannot mix and half of one never arrives.
    let pieces: Vec<_> =
        roles.iter().map(|(task, files)| deployment::messages(*task, files)).collect::<Result<_>>()?;
    cluster
        .write_atomically("deploy", pieces.into_iter().flatten())
        .context("the models may or may not be deployed; run this again")?;
    for (task, Files(files)) in &roles {
        let names = Vec::from_iter(files.iter().map(|(name, _)| name.as_str())).join(", ");
        let names = if files.is_empty() { "the configured models" } else { &names };
        println!("{}: from the next window on, {names}", task.name());
    }
    Ok(())
}
