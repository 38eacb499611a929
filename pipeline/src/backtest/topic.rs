//! A backtest's input from a flows topic: a stretch, the warm-up before it, and the revisions after it.
//!
//! The partition that is furthest behind is always read next, so the stages hold few open windows.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use flowseer_decoding::message::Format;
use flowseer_operators::aggregate::{Aggregator, Stages};
use flowseer_operators::settings::within;
use flowseer_operators::tally::Counter;
use flowseer_schemas::topics::Topic;
use flowseer_schemas::{Hour, Second};
use rdkafka::Message as _;
use tracing::{info, warn};

use super::feed::{Feed, MESSAGES_PER_STEP};
use super::plan::Plan;
use super::summary::Input;
use crate::config::Config;
use crate::files::{Rejected, progress_bar};
use crate::flows_topic::history::{GROUP, History};
use crate::flows_topic::reader::{FlowsReader, check_format};
use flowseer_kafka::Cluster;

/// Exporters repeat templates and sampling rates, and report running flows, at least once a day.
const ANNOUNCEMENT_SECONDS: i64 = 25 * Hour::SECONDS;
/// Each has a consumer of its own, which holds up to 32 MB.
const MAX_PARTITIONS: u32 = 512;

/// `needs` is the time that the stages have to see for the plan's stretch.
pub fn replay(
    config: &Config,
    topic: &str,
    plan: &Plan,
    needs: Range<Second>,
    stages: Stages,
    feed: &mut Feed<'_>,
) -> Result<Input> {
    let mut kafka = config.kafka.clone();
    let mut settings = plan.settings.clone();
    kafka.flows_topic = Some(topic.to_owned());
    let cluster = Cluster::connect(&kafka)?;
    let cannot_read = || format!("cannot read the topic {topic}");
    cluster.partitions(topic).with_context(cannot_read)?;
    settings.flows.format = check_format(&cluster, GROUP, settings.flows.format, None)?;
    let mut topic = topic.to_owned();
    if settings.flows.format == Some(Format::Akvorado) {
        topic = kafka.topic(Topic::Relayed);
        info!("Akvorado's messages are read as the live run has put them in order, from {topic}");
    }
    let partitions = cluster.partitions(&topic).with_context(|| format!("cannot read the topic {topic}"))?;
    within(&format!("the partitions of {topic}"), partitions, 1..=MAX_PARTITIONS, "")?;

    let mut reader = FlowsReader::new(&settings.flows)?;
    let since = (needs.start - ANNOUNCEMENT_SECONDS).start();
    let open = |partition| History::open(&cluster, &topic, partition, since, &mut reader);
    let histories: Vec<_> = (0..partitions).map(open).collect::<Result<_>>()?;
    let mut notes = missing_at_start(&histories, &plan.stretch, needs.start);

    let aggregator = Aggregator::new(&settings, stages)?;
    let mut replay =
        Replay { aggregator, reader, partitions, stretch: plan.stretch.clone(), until: needs.end, feed };
    replay.merge(histories)?;
    let reached = (0..partitions).filter_map(|partition| replay.aggregator.watermark(partition)).max();
    notes.extend(reached.and_then(|reached| missing_at_end(reached, &plan.stretch, needs.end)));
    ensure!(
        feed.folder.observed.tally.get(Counter::Records) > 0,
        "{topic} holds no flow record received from {} to {}.{}",
        plan.stretch.start,
        plan.stretch.end,
        notes.iter().map(|note| format!(" {note}")).collect::<String>()
    );
    notes.iter().for_each(|note| warn!("{note}"));
    Ok(Input { source: topic, notes, ..Input::default() })
}

fn missing_at_start(histories: &[History], stretch: &Range<Second>, warm_up: Second) -> Vec<String> {
    let starts = |history: &History| history.starts_late.map(|time| time.second());
    let mut cut = histories.iter().filter(|history| history.is_cut);
    let mut notes = Vec::new();
    let first = histories.iter().filter(|history| history.end > 0).map(starts).min().flatten();
    if let Some(kept) = cut.clone().filter_map(starts).max() {
        let consequence = if kept >= stretch.end {
            "That is all of the stretch"
        } else if kept > stretch.start {
            "That part of the stretch is a gap, and the forecasts after it had no warm-up"
        } else if kept > warm_up {
            "The warm-up is cut short, so the first thresholds and forecasts may differ from the live ones"
        } else {
            "Templates and running totals from before that are unknown"
        };
        notes.push(format!("Retention has deleted the input before {kept}. {consequence}."));
    } else if let Some(first) = first.filter(|&first| first > stretch.start) {
        notes.push(format!("The topic starts only at {first}."));
    }
    if cut.any(|history| history.starts_late.is_none()) {
        notes.push(
            "Retention has emptied some partitions. If they had flows of this time, those are missing."
                .to_owned(),
        );
    }
    notes
}

fn missing_at_end(reached: Second, stretch: &Range<Second>, needed: Second) -> Option<String> {
    let consequence = if reached < stretch.end {
        "before the stretch does"
    } else {
        "so the stretch's last windows may lack revisions and scores"
    };
    (reached < needed).then(|| format!("The topic ends at {reached}, {consequence}."))
}

struct Replay<'a, 'b> {
    aggregator: Aggregator,
    reader: FlowsReader,
    partitions: u32,
    stretch: Range<Second>,
    until: Second,
    feed: &'a mut Feed<'b>,
}

impl Replay<'_, '_> {
    fn merge(&mut self, histories: Vec<History>) -> Result<()> {
        let mut unfinished = Vec::from_iter((0..self.partitions).zip(histories));
        for (partition, _) in unfinished.iter().filter(|(_, history)| history.is_cut) {
            self.aggregator.lose(*partition);
        }
        let progress = progress_bar(
            unfinished.iter().map(|(_, history)| (history.end - history.position) as u64).sum(),
            "replaying",
        );
        while let Some(slowest) =
            (0..unfinished.len()).min_by_key(|&index| self.aggregator.watermark(unfinished[index].0))
        {
            let partition = unfinished[slowest].0;
            let history = &mut unfinished[slowest].1;
            let began = self.aggregator.watermark(partition);
            let position = history.position;
            let has_more = self.read_step(partition, history)?;
            progress.inc((history.position - position) as u64);
            if !has_more {
                self.aggregator.finish(partition)?;
                unfinished.swap_remove(slowest);
            }
            let mut aggregated = self.aggregator.take([partition], self.partitions)?;
            let counted = self.is_in_stretch(began.or(aggregated.updates[0].watermark));
            if !has_more && !unfinished.is_empty() {
                // It has no more to say, so it holds no window back.
                aggregated.updates[0].watermark = Some(Second::ALL.end);
            }
            self.feed.hand_over(aggregated, counted)?;
        }
        Ok(())
    }

    fn is_in_stretch(&self, second: Option<Second>) -> bool {
        second.is_some_and(|second| self.stretch.contains(&second))
    }

    /// Reads an hour at most, and never across an edge of the stretch. Returns whether there is more to read.
    fn read_step(&mut self, partition: u32, history: &mut History) -> Result<bool> {
        let began = self.aggregator.watermark(partition);
        let mut size = 0;
        let edges =
            began.into_iter().flat_map(|began| [began + Hour::SECONDS, self.stretch.start, self.stretch.end]);
        let limit = edges.filter(|&edge| Some(edge) > began).min().unwrap_or(Second::ALL.start);
        while size < MESSAGES_PER_STEP && self.aggregator.watermark(partition) < Some(limit) {
            let Some(message) = history.next()? else { return Ok(false) };
            let outcome = self.reader.feed(&message, partition, &mut self.aggregator)?;
            size += outcome.as_ref().unwrap_or(&1);
            if let Some(reason) = outcome.err().filter(|_| self.is_in_stretch(began)) {
                let place = format!("partition {partition}, offset {}", message.offset());
                self.feed
                    .folder
                    .set_aside(Counter::UndecodableMessages, Rejected { file: None, place, reason })?;
            }
        }
        // One step more than is needed, since a gap is known only once there is input after it.
        Ok(began < Some(self.until))
    }
}
