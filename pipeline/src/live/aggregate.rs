//! The `aggregate` role: from the flows topic to partial sums for the two stages, and to dead letters.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use flowseer_kafka::Cluster;
use flowseer_kafka::worker::{FormerState, Input, Role, Wiring, Work};
use flowseer_operators::aggregate::{Aggregator, Stages};
use flowseer_operators::settings::Settings;
use flowseer_operators::tally::Counter;
use flowseer_schemas::Second;
use flowseer_state::sums::Stamp;
use flowseer_state::{Changes, State, migration};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::alignment::{Progress, WatermarkAlignment};
use super::dead_letters::{DeadLetters, set_aside};
use super::host::Outbox;
use super::idle::IdleTimer;
use super::moves::Moves;
use super::{sums, wiring};
use crate::flows_topic::reader::FlowsReader;
use crate::observed::Observed;
use crate::service::metrics::METRICS;

/// Nobody waits for a backlog's next seconds, and a larger batch has fewer sums for its flows.
const BACKLOG_BATCH: Duration = Duration::from_secs(5);
/// Such a batch stops growing at an hour of receive time, so that few windows are open downstream.
const MAX_BATCH_SECONDS: i64 = 3_600;
/// No window can close until a watermark moves, so a commit waits for that, but no longer than this.
const LONGEST_BATCH: Duration = Duration::from_secs(2);
/// A heartbeat reaches all partitions at about the same time, and one commit should take it from all.
const STRAGGLER_WAIT: Duration = Duration::from_millis(20);
const IDLE_REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// Of messages that are set aside in one transaction.
const MAX_DEAD_BYTES: usize = 128 << 20;

struct Partition {
    idle: IdleTimer,
    idle_since: Option<Instant>,
    idle_checked: Option<Instant>,
    /// Where the partition ended when it was last found idle.
    idle_end: i64,
    /// The watermark that the stages were last told.
    reported: Option<Second>,
}

impl Partition {
    fn needs_idle_check(&self) -> bool {
        self.idle.is_quiet()
            && self.idle_checked.is_none_or(|checked| checked.elapsed() > IDLE_REPORT_INTERVAL)
    }
}

pub struct AggregateRole {
    settings: Settings,
    stamp: Stamp,
    idle_after: Duration,
    reader: FlowsReader,
    aggregator: Aggregator,
    partitions: BTreeMap<u32, Partition>,
    alignment: WatermarkAlignment,
    moves: Moves,
    dead_letters: DeadLetters,
    dead_bytes: usize,
    /// How long the batch had lasted when the first watermark moved.
    first_advance: Option<Duration>,
}

impl AggregateRole {
    pub fn new(settings: &Settings, stamp: Stamp, idle_after: Duration) -> Result<Self> {
        let aggregator = Aggregator::new(settings, Stages::BOTH)?;
        Ok(Self {
            settings: settings.clone(),
            stamp,
            idle_after,
            reader: FlowsReader::new(&settings.flows)?,
            moves: Moves::restore(
                wiring::aggregate(settings.flows.format).input,
                &State::new(),
                &[],
                &aggregator,
            )?,
            aggregator,
            partitions: BTreeMap::new(),
            alignment: WatermarkAlignment::default(),
            dead_letters: DeadLetters::default(),
            dead_bytes: 0,
            first_advance: None,
        })
    }

    fn progress(&self, number: u32) -> Progress {
        match (self.moves.held(number), self.partitions.get(&number)) {
            (Some(held), _) => Progress::Held(held.due),
            (_, Some(Partition { idle_since: Some(_), idle_end, .. })) => Progress::Idle { end: *idle_end },
            _ => self.aggregator.watermark(number).map_or(Progress::Unknown, Progress::At),
        }
    }

    /// Goes on with the messages that waited for their exporters' state.
    fn release_held(&mut self, input: &mut Input<'_>, outbox: &mut Outbox) -> Result<()> {
        for &number in self.partitions.keys() {
            let Some(held) = self.moves.release(number, input, &mut self.aggregator)? else { continue };
            if let Err(fault) = self.aggregator.accept(number, held.message())? {
                self.dead_letters
                    .of_held_message(held.message(), fault)
                    .into_iter()
                    .for_each(|letter| set_aside(outbox, letter));
            }
            outbox.urgent = true;
        }
        Ok(())
    }

    /// Returns the partitions that have just been found idle.
    fn find_idle(&mut self, input: &Input<'_>) -> Vec<u32> {
        let mut found = Vec::new();
        for (&number, partition) in &mut self.partitions {
            // This waits longer than the idle rule, since a collector with a good clock may only be between flushes.
            if partition.idle_since.is_some_and(|since| since.elapsed() > self.idle_after) {
                self.aggregator.follow_pending_jump(number);
            }
            if partition.needs_idle_check() {
                // The end is asked for first, so that all before it has been read.
                let end = input.end_offset(number);
                partition.idle_end = end.unwrap_or(0);
                let is_idle = end.is_some()
                    && self.moves.held(number).is_none()
                    && partition.idle.is_idle(input, number);
                partition.idle_checked = Some(Instant::now());
                partition.idle_since = is_idle.then(|| partition.idle_since.unwrap_or_else(Instant::now));
                found.extend(is_idle.then_some(number));
            }
        }
        found
    }
}

impl Role<Observed> for AggregateRole {
    fn wiring(&self) -> Wiring {
        wiring::aggregate(self.settings.flows.format)
    }

    fn migrate(&mut self, _: &Cluster, former: &FormerState, _: &mut Outbox) -> Result<Changes> {
        let mut changes = Changes::default();
        former.slots.iter().try_for_each(|&slot| migration::aggregate(&former.state, slot, &mut changes))?;
        Ok(changes)
    }

    fn restore(&mut self, state: State, owned: &[u32]) -> Result<()> {
        *self = Self::new(&self.settings, self.stamp, self.idle_after)?;
        for &number in owned {
            self.aggregator.restore(&state, number)?;
            let idle = IdleTimer::new(self.idle_after);
            self.partitions.insert(
                number,
                Partition { idle, idle_since: None, idle_checked: None, idle_end: 0, reported: None },
            );
        }
        self.moves = Moves::restore(self.wiring().input, &state, owned, &self.aggregator)?;
        Ok(())
    }

    fn lose(&mut self, partition: u32, messages: u64, outbox: &mut Outbox) {
        outbox.observed.tally.add(Counter::LostMessages, messages);
        self.aggregator.lose(partition);
    }

    fn accept(
        &mut self,
        message: &BorrowedMessage<'_>,
        input: &mut Input<'_>,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let number = message.partition() as u32;
        let before = self.aggregator.watermark(number);
        let outcome = match self.reader.read(message) {
            Ok(read)
                if self.moves.admit((number, message.offset()), read, input, &mut self.aggregator)? =>
            {
                self.aggregator.accept(number, read)?.map_err(|fault| fault.to_string())
            }
            Ok(_) => {
                // The other partitions have to learn that this one waits, or they may wait for it.
                outbox.urgent = true;
                return Ok(input.set_paused(number, true)?);
            }
            Err(reason) => Err(reason),
        };
        if let Err(reason) = outcome {
            self.dead_bytes += message.payload_len() + size_of::<BorrowedMessage<'_>>() + reason.len();
            set_aside(outbox, self.dead_letters.of_message(message, &reason));
        }
        // A partition that gets nothing but rubbish is quiet too.
        if self.aggregator.watermark(number) != before
            && let Some(partition) = self.partitions.get_mut(&number)
        {
            partition.idle.hear();
            partition.idle_since = None;
        }
        Ok(())
    }

    fn batch_time(&mut self, commit_interval: Duration, elapsed: Duration, is_backlog: bool) -> Duration {
        // Until then the answer can only be to go on.
        if elapsed < commit_interval / 2 {
            return commit_interval;
        }
        let mut advanced = 0;
        let mut active = 0;
        let mut lead = 0;
        for (&number, partition) in &self.partitions {
            let watermark = self.aggregator.watermark(number);
            if self.moves.held(number).is_some()
                || self.alignment.ahead.contains(&number)
                || partition.needs_idle_check()
            {
                return commit_interval;
            }
            active += usize::from(partition.idle_since.is_none());
            advanced += usize::from(watermark != partition.reported);
            lead = lead.max(watermark.zip(partition.reported).map_or(0, |(now, before)| now - before));
        }
        let wanted = match advanced {
            0 => LONGEST_BATCH,
            _ if is_backlog && lead < MAX_BATCH_SECONDS => BACKLOG_BATCH,
            _ if advanced >= active => Duration::ZERO,
            _ => *self.first_advance.get_or_insert(elapsed) + STRAGGLER_WAIT,
        };
        wanted.max(commit_interval)
    }

    fn is_at_barrier(&self) -> bool {
        self.dead_bytes > MAX_DEAD_BYTES || self.aggregator.is_full()
    }

    fn work(&mut self, input: &mut Input<'_>, outbox: &mut Outbox) -> Result<Work> {
        self.first_advance = None;
        self.dead_bytes = 0;
        self.moves.begin(input)?;
        self.release_held(input, outbox)?;
        let idle = self.find_idle(input);
        let count = input.partition_count(self.wiring().input)?;
        let mut aggregated = self.aggregator.take(self.partitions.keys().copied(), count)?;

        let mut has_news = aggregated.has_sums() || !idle.is_empty();
        for (update, partition) in aggregated.updates.iter_mut().zip(self.partitions.values_mut()) {
            update.idle = idle.contains(&update.partition);
            has_news |= update.watermark != partition.reported || update.coverage != Default::default();
            partition.reported = update.watermark;
            if let Some(watermark) = update.watermark {
                METRICS.progress.with_label_values(&[update.partition.to_string()]).set(watermark.0 as f64);
            }
        }
        if has_news {
            sums::send(self.stamp, &mut aggregated, outbox)?;
        }
        aggregated
            .abandoned
            .into_iter()
            .for_each(|set| set_aside(outbox, self.dead_letters.of_held_data(set)));
        outbox.observed.merge(&Observed {
            tally: aggregated.tally,
            exporters: aggregated.exporters,
            ..Observed::default()
        });

        let progress = self.partitions.keys().map(|&number| (number, self.progress(number))).collect();
        self.alignment.update(&progress, count, input);
        for &number in self.partitions.keys() {
            input.set_paused(
                number,
                self.alignment.ahead.contains(&number) || self.moves.held(number).is_some(),
            )?;
        }
        Ok(Work::Done)
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.moves.save(changes)?;
        Ok(self.aggregator.save(changes)?)
    }

    fn first_unfinished(&self, partition: u32) -> Option<i64> {
        self.moves.held(partition).map(|held| held.offset)
    }

    fn note(&self, partition: u32) -> String {
        self.progress(partition).note()
    }
}
