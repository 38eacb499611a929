//! A warm start: tables of volumes and loads become the roles' history.
//!
//! They go into the roles' own input, and not through the flows topic. So they can come at any time, whoever writes
//! that topic, and move no watermark.

use std::collections::{BTreeSet, VecDeque};

use anyhow::{Context, Result, bail, ensure};
use flowseer_kafka::Cluster;
use flowseer_kafka::producer::Outgoing;
use flowseer_operators::settings::Settings;
use flowseer_operators::stage::{MAX_WAITING_LOADS, MAX_WAITING_VOLUMES};
use flowseer_operators::table::{HistoryTable, by_shard};
use flowseer_operators::tally::{Counter, Tally};
use flowseer_schemas::contract::{MAX_CONTEXT_HOURS, MAX_CONTEXT_LOADS};
use flowseer_schemas::topics::Topic;
use flowseer_state::Stored;
use flowseer_state::devices::PastHour;
use flowseer_state::loads::PastLoads;
use flowseer_state::sums::HISTORY_KEY;

use crate::clock;
use crate::config::Config;
use crate::files::loads::LoadTable;
use crate::files::table::{self, Series};
use crate::files::{Complaints, Inputs, Kind};
use flowseer_operators::groups::parse_interface_group;

/// A name takes up to a kilobyte, and a message stays below a broker's default limit.
const ROWS_PER_MESSAGE: usize = 900;
const MAX_NAMES_SHOWN: usize = 5;

/// The messages for one role, and a sentence that says what they hold.
struct History(Vec<Outgoing>, String);

fn message(topic: Topic, partition: usize, piece: &impl Stored) -> Result<Outgoing> {
    let message = Outgoing::new(topic, Some(HISTORY_KEY.to_vec()), Some(flowseer_state::encode(piece)?));
    Ok(Outgoing { partition: Some(partition as i32), ..message })
}

pub fn produce(inputs: &Inputs, config: &Config) -> Result<()> {
    ensure!(
        !inputs.has(Kind::Rates),
        "a table of rates is of no use as history, since their model looks back only minutes"
    );
    let settings = config.settings();
    let mut complaints = Complaints::default();
    let mut histories = Vec::new();
    let calendar = settings.flows.calendar()?;
    if inputs.has(Kind::Volumes) {
        histories.push(volumes(
            table::read(inputs, Kind::Volumes, calendar, &mut complaints.listener())?,
            &settings,
        )?);
    }
    if inputs.has(Kind::Loads) {
        histories.push(loads(LoadTable::read(inputs, calendar, &mut complaints.listener())?, &settings)?);
    }
    let (messages, summaries): (Vec<_>, Vec<_>) =
        histories.into_iter().map(|History(messages, summary)| (messages, summary)).unzip();
    let cluster = Cluster::connect(&config.kafka)?;
    cluster.check_coordinators()?;
    cluster.create_topics(&Vec::from_iter(messages.iter().map(|messages| messages[0].topic)))?;
    cluster
        .write_atomically("produce", messages.into_iter().flatten())
        .context("the history may or may not be written; run this again")?;
    summaries.iter().for_each(|summary| println!("{summary}"));
    println!(
        "At its next close, each role takes what it has no data for. {} rows could not be read.",
        complaints.0
    );
    Ok(())
}

/// The table's last week, which is all that the model reads.
fn volumes(mut series: Series, settings: &Settings) -> Result<History> {
    let batch = clock::now();
    let mut table = HistoryTable::new(settings)?;
    let mut tally = Tally::default();
    let mut hours = VecDeque::new();
    let mut rows = 0;
    while let Some((hour, volumes)) = series.next_hour()?.filter(|(hour, _)| *hour < batch.hour()) {
        let (threshold, volumes) = table.hour(hour, volumes, &mut tally)?;
        rows += volumes.len();
        hours.push_back((threshold, volumes));
        while let Some((_, old)) =
            hours.pop_front_if(|(first, _)| hour - first.hour >= MAX_CONTEXT_HOURS as i64)
        {
            rows -= old.len();
        }
        ensure!(
            rows <= MAX_WAITING_VOLUMES,
            "a week of the table has more than {MAX_WAITING_VOLUMES} volumes"
        );
    }
    let Some((first, last)) =
        hours.front().zip(hours.back()).map(|(first, last)| (first.0.hour, last.0.hour))
    else {
        bail!("the table of volumes has no hour that is over")
    };
    let devices = table.devices();
    ensure!(devices > 0, "the table of volumes has no traffic of any address in `devices.networks`");
    ensure!(
        devices <= settings.devices.max_tracked,
        "the table has {devices} devices, which is more than `devices.max_tracked`"
    );

    let mut messages = Vec::new();
    for (threshold, volumes) in hours {
        for (shard, whole) in by_shard(batch, threshold, volumes).into_iter().enumerate() {
            // A shard with no volume in this hour still needs its threshold.
            let count = whole.volumes.len().div_ceil(ROWS_PER_MESSAGE).max(1);
            for index in 0..count {
                let volumes = whole
                    .volumes
                    .iter()
                    .skip(index * ROWS_PER_MESSAGE)
                    .take(ROWS_PER_MESSAGE)
                    .cloned()
                    .collect();
                let is_last = threshold.hour == last && index + 1 == count;
                messages.push(message(Topic::DeviceSums, shard, &PastHour { volumes, is_last, ..whole })?);
            }
        }
    }
    let left_out =
        tally.get(Counter::UnmatchedIpv4Bytes).saturating_add(tally.get(Counter::UnmatchedIpv6Bytes));
    let end = last + 1;
    let summary = format!(
        "Written: {rows} volumes of {devices} devices, from {first} to {end}; {left_out} bytes match no device."
    );
    Ok(History(messages, summary))
}

/// The table's last two weeks, which is all that the model reads.
fn loads(mut series: LoadTable, settings: &Settings) -> Result<History> {
    let now = clock::now().second().five_minutes();
    let mut all = VecDeque::new();
    let mut groups = BTreeSet::new();
    while let Some((window, loads)) = series.next_loads()?.filter(|(window, _)| *window < now) {
        ensure!(
            loads.iter().all(|load| load.direction.is_some()),
            "the table of loads needs a column `direction`, with `in` or `out` in every row, since live loads have one"
        );
        groups.extend(loads.iter().map(|load| load.group.clone()));
        all.extend(loads);
        while all.pop_front_if(|first| window - first.window >= MAX_CONTEXT_LOADS as i64).is_some() {}
        ensure!(
            all.len() <= MAX_WAITING_LOADS,
            "two weeks of the table have more than {MAX_WAITING_LOADS} loads; produce fewer groups at a time"
        );
    }
    let unknown =
        Vec::from_iter(groups.iter().filter(|group| !settings.has_group(group)).take(MAX_NAMES_SHOWN));
    ensure!(
        unknown.is_empty(),
        "the table has groups that the settings do not, such as {unknown:?}. A group is `network`, a site, an interface such as \
         `if3@192.0.2.1`, or an entry under `groups`"
    );
    let is_unnamed =
        |group: &str| parse_interface_group(group).is_some() && !settings.groups.contains_key(group);
    let interfaces = groups.iter().filter(|group| is_unnamed(group)).count();
    ensure!(
        interfaces <= settings.loads.max_interfaces,
        "the table has {interfaces} interfaces, which is more than `loads.max_interfaces`"
    );
    let Some((first, last)) = all.front().zip(all.back()).map(|(first, last)| (first.window, last.window))
    else {
        bail!("the table of loads has no five minutes that are over")
    };
    let end = last + 1;
    let summary = format!("Written: {} loads of {} groups, from {first} to {end}.", all.len(), groups.len());
    let pieces = all
        .make_contiguous()
        .chunks(ROWS_PER_MESSAGE)
        .map(|loads| message(Topic::LoadSums, 0, &PastLoads(loads.to_vec())));
    Ok(History(pieces.collect::<Result<_>>()?, summary))
}
