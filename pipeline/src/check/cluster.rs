//! Whether a role finds its topics, has its rights, and can carry on from its state.

use anyhow::{Result, anyhow, ensure};

use super::Findings;
use crate::config::Config;
use crate::live::settings::StoredSettings;
use flowseer_kafka::rights::Right;
use flowseer_kafka::state::StateTopic;
use flowseer_kafka::worker::{FormerState, Wiring};
use flowseer_kafka::{Cluster, continuity};
use flowseer_state::State;

pub fn check(cluster: &Cluster, config: &Config, wiring: Wiring, findings: &mut Findings) {
    let topics =
        cluster.inspect_topics(&Vec::from_iter(wiring.topics())).map(|missing| match missing.len() {
            0 => "all are there, and fit".to_owned(),
            _ => format!("`run` will create {}", missing.join(", ")),
        });
    findings.tell(&format!("topics of {}", wiring.name), topics);
    findings.tell(&format!("rights of {}", wiring.name), rights(cluster, &wiring));
    let state = fit_of_state(cluster, config, &wiring).transpose();
    state.into_iter().for_each(|outcome| findings.tell(&format!("state of {}", wiring.name), outcome));
}

/// None if there is no state yet.
fn fit_of_state(cluster: &Cluster, config: &Config, wiring: &Wiring) -> Result<Option<String>> {
    let wanted = |key: &str| StoredSettings::is_entry(key) || continuity::is_entry(key);
    let settings = StoredSettings::new(&config.settings(), config.kafka.settings_revision);
    let [topic, input] = [wiring.state, wiring.input].map(|topic| config.kafka.topic(topic));
    let partitions = Vec::from_iter(0..cluster.partitions(&input).unwrap_or(1));
    let stored = cluster
        .has_topic(&topic)?
        .then(|| StateTopic::load(cluster, wiring.name, topic.clone(), &partitions, wanted))
        .transpose()?;
    let no_state = State::new();
    let state = stored.as_ref().map_or(&no_state, |(_, state)| state);
    let mut current = partitions.clone();
    let mut found = None;
    if FormerState::may_exist(cluster, wiring, state, &partitions)? {
        let former = FormerState::load(cluster, wiring, state, &partitions, wanted)?;
        if let Some(store) = former.store.as_ref().filter(|_| !former.slots.is_empty()) {
            settings
                .reconcile(&former.state, &[])
                .map_err(|error| anyhow!("the state of format version 1 {error}"))?;
            if wiring.input.former_name(&config.kafka.prefix).is_none() {
                cluster.verify_input(wiring.name, &input, (store, &former.state), &former.slots)?;
            }
            current.retain(|partition| !former.slots.contains(partition));
            found = Some("it fits the settings, and `run` will migrate it from format version 1");
        }
    }
    if let Some((store, state)) = &stored {
        settings.reconcile(state, &[]).map_err(|error| anyhow!("{topic} {error}"))?;
        cluster.verify_input(wiring.name, &input, (store, state), &current)?;
        found = found.or(Some("it fits the settings and the input topic"));
    }
    Ok(found.map(str::to_owned))
}

fn rights(cluster: &Cluster, wiring: &Wiring) -> Result<String> {
    let reads =
        [wiring.input, wiring.state].into_iter().chain(wiring.broadcast).map(|topic| (topic, Right::Read));
    let writes = wiring.topics().filter(|&topic| topic != wiring.input).map(|topic| (topic, Right::Write));
    let mut lacking = Vec::new();
    let mut unknown = 0;
    for (topic, right) in reads.chain(writes) {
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
