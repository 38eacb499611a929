//! Whether a role finds its topics, has its rights, and can carry on from its state.

use anyhow::{Result, anyhow, ensure};

use super::Findings;
use crate::config::Config;
use crate::kafka::rights::Right;
use crate::kafka::state::StateTopic;
use crate::kafka::worker::{StoredSettings, Wiring};
use crate::kafka::{Cluster, continuity};

pub fn check(cluster: &Cluster, config: &Config, wiring: Wiring, findings: &mut Findings) {
    let topics =
        cluster.inspect_topics(&Vec::from_iter(wiring.topics())).map(|missing| match missing.len() {
            0 => "all are there, and fit".to_owned(),
            _ => format!("`run` will create {}", missing.join(", ")),
        });
    findings.tell(&format!("topics of {}", wiring.name), topics);
    findings.tell(&format!("rights of {}", wiring.name), rights(cluster, &wiring));
    let state = config.kafka.topic(wiring.state);
    if cluster.partitions(&state).is_ok() {
        findings.tell(&format!("state of {}", wiring.name), fit_of_state(cluster, config, &wiring, state));
    }
}

fn fit_of_state(cluster: &Cluster, config: &Config, wiring: &Wiring, topic: String) -> Result<String> {
    let wanted = |key: &str| StoredSettings::is_entry(key) || continuity::is_entry(key);
    let (store, state) = StateTopic::load(cluster, wiring.name, topic.clone(), wanted)?;
    let settings = StoredSettings::new(&config.settings(), config.kafka.settings_revision);
    settings.reconcile(&state, &[]).map_err(|error| anyhow!("{topic} {error}"))?;
    cluster.verify_input(wiring.name, &config.kafka.topic(wiring.input), (&store, &state))?;
    Ok("it fits the settings and the input topic".to_owned())
}

fn rights(cluster: &Cluster, wiring: &Wiring) -> Result<String> {
    let reads = [wiring.input, wiring.state].map(|topic| (topic, Right::Read));
    let writes = wiring.topics().filter(|&topic| topic != wiring.input).map(|topic| (topic, Right::Write));
    let (mut lacking, mut unknown) = (Vec::new(), 0);
    for (topic, right) in reads.into_iter().chain(writes) {
        let name = cluster.config.topic(topic);
        match cluster.rights_on(&name)? {
            Some(granted) if !granted.contains(&right) => {
                lacking.push(format!("grant {right:?} on the topic {name}"))
            }
            Some(_) => {}
            None => unknown += 1,
        }
    }
    let tries = [
        cluster.try_group(wiring.name, &cluster.config.topic(wiring.input)),
        cluster.try_transactions(wiring.name),
    ];
    lacking.extend(tries.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")));
    ensure!(lacking.is_empty(), lacking.join("\n"));
    let topics = if unknown > 0 { "those topics that it can see" } else { "its topics" };
    Ok(format!("it may use {topics} and transactions, and see its group"))
}
