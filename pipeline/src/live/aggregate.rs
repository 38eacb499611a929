//! The `aggregate` role: from the flows topic to partial sums for the three stages, and to dead letters.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::settings::Stamps;
use anyhow::Result;
use flowseer_kafka::Cluster;
use flowseer_kafka::worker::{FormerState, Input, Role, Wiring, Work};
use flowseer_operators::aggregate::{Aggregator, Stages};
use flowseer_operators::settings::Settings;
use flowseer_operators::tally::Counter;
use flowseer_schemas::Second;
use flowseer_state::{Changes, State, migration};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::alignment::{Progress, WatermarkAlignment};
use super::cadence::{Cadence, Movement};
use super::dead_letters::{DeadLetters, set_aside};
use super::host::Outbox;
use super::idle::IdleTimer;
use super::moves::Moves;
use super::{sums, wiring};
use crate::flows_topic::reader::FlowsReader;
use crate::observed::Observed;
use crate::service::metrics::METRICS;

const IDLE_REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// Of messages that are set aside in one transaction.
const MAX_DEAD_BYTES: usize = 128 << 20;

struct Partition {
    idle: IdleTimer,
    idle_since: Option<Instant>,
    idle_checked: Option<Instant>,
    /// Where the partition ended when it was last found idle.
    idle_end: i64,
    /// The watermark that the rate stage was last told.
    reported: Option<Second>,
    /// As of the last whole commit, since other workers take it to describe the stored state.
    stored_progress: Progress,
}

impl Partition {
    fn needs_idle_check(&self) -> bool {
        self.idle.is_quiet()
            && self.idle_checked.is_none_or(|checked| checked.elapsed() > IDLE_REPORT_INTERVAL)
    }
}

pub struct AggregateRole {
    settings: Settings,
    stamps: Stamps,
    idle_after: Duration,
    reader: FlowsReader,
    aggregator: Aggregator,
    partitions: BTreeMap<u32, Partition>,
    alignment: WatermarkAlignment,
    moves: Moves,
    dead_letters: DeadLetters,
    dead_bytes: usize,
    cadence: Cadence,
    /// Whether the rate stage has been told of something that the other stages have not.
    has_deferred: bool,
}

impl AggregateRole {
    pub fn new(settings: &Settings, stamps: Stamps, idle_after: Duration) -> Result<Self> {
        let aggregator = Aggregator::new(settings, Stages::ALL)?;
        Ok(Self {
            settings: settings.clone(),
            stamps,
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
            cadence: Cadence::default(),
            has_deferred: false,
        })
    }

    fn progress(&self, number: u32) -> Progress {
        match (self.moves.held(number), self.partitions.get(&number)) {
            (Some(held), _) => Progress::Held(held.due),
            (_, Some(Partition { idle_since: Some(_), idle_end, .. })) => Progress::Idle { end: *idle_end },
            _ => self.aggregator.watermark(number).map_or(Progress::Unknown, Progress::At),
        }
    }

    fn movement(&self) -> Movement {
        let grace = self.settings.devices.grace.as_secs() as i64;
        let mut movement = Movement::default();
        for (&number, partition) in &self.partitions {
            let watermark = self.aggregator.watermark(number);
            movement.active += usize::from(partition.idle_since.is_none());
            movement.advanced += usize::from(watermark != partition.reported);
            if let Some((now, before)) = watermark.zip(partition.reported) {
                movement.seconds = movement.seconds.max(now - before);
                movement.closes_window |= (now - grace).five_minutes() != (before - grace).five_minutes();
            }
        }
        movement
    }

    /// Goes on with the messages that waited for their exporters' state.
    fn release_held(&mut self, input: &mut Input<'_>, outbox: &mut Outbox) -> Result<()> {
        for &number in self.partitions.keys() {
            let Some(held) = self.moves.release(number, input, &mut self.aggregator)? else { continue };
            self.aggregator.set_counted(number, input.is_read_again(number, held.offset));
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

    /// Returns whether that has moved a watermark.
    fn follow_pending_jumps(&mut self) -> bool {
        let mut has_moved = false;
        for (&number, partition) in &self.partitions {
            // This waits longer than the idle rule, since a collector with a good clock may only be between flushes.
            if partition.idle_since.is_some_and(|since| since.elapsed() > self.idle_after) {
                let before = self.aggregator.watermark(number);
                self.aggregator.follow_pending_jump(number);
                has_moved |= self.aggregator.watermark(number) != before;
            }
        }
        has_moved
    }

    /// Returns the partitions that have just been found idle. All quiet ones are asked about together, since an update
    /// that does not say so ends a partition's idleness.
    fn find_idle(&mut self, input: &Input<'_>) -> Vec<u32> {
        let mut found = Vec::new();
        for (&number, partition) in &mut self.partitions {
            if partition.idle.is_quiet() {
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
        *self = Self::new(&self.settings, self.stamps, self.idle_after)?;
        for &number in owned {
            self.aggregator.restore(&state, number)?;
            let idle = IdleTimer::new(self.idle_after);
            self.partitions.insert(
                number,
                Partition {
                    idle,
                    idle_since: None,
                    idle_checked: None,
                    idle_end: 0,
                    reported: None,
                    stored_progress: Progress::Unknown,
                },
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
        self.cadence.hear();
        self.aggregator.set_counted(number, input.is_read_again(number, message.offset()));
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
        let needs_attention = |(&number, partition): (&u32, &Partition)| {
            self.moves.held(number).is_some()
                || self.alignment.ahead.contains(&number)
                || partition.needs_idle_check()
        };
        if self.partitions.iter().any(needs_attention) {
            return commit_interval;
        }
        self.cadence.batch_time(self.movement(), elapsed, is_backlog).max(commit_interval)
    }

    fn is_at_barrier(&self) -> bool {
        self.dead_bytes > MAX_DEAD_BYTES || self.aggregator.is_full()
    }

    fn work(&mut self, input: &mut Input<'_>, outbox: &mut Outbox) -> Result<Work> {
        self.moves.begin(input)?;
        self.release_held(input, outbox)?;
        let must_be_whole = self.follow_pending_jumps()
            || outbox.urgent
            || outbox.count() > 0
            || input.is_stopping
            || self.is_at_barrier();
        self.dead_bytes = 0;
        outbox.is_partial = self.cadence.end_batch(self.movement(), must_be_whole);
        let sends_deferred = !outbox.is_partial && self.has_deferred;
        self.has_deferred = outbox.is_partial;

        let idle = self.find_idle(input);
        let count = input.partition_count(self.wiring().input)?;
        let owned = self.partitions.keys().copied();
        let mut aggregated = match outbox.is_partial {
            true => self.aggregator.take_counts(owned, count)?,
            false => self.aggregator.take(owned, count)?,
        };
        let mut has_news = aggregated.has_sums() || !idle.is_empty() || sends_deferred;
        for (update, partition) in aggregated.updates.iter_mut().zip(self.partitions.values_mut()) {
            update.idle = idle.contains(&update.partition);
            has_news |= update.watermark != partition.reported || update.coverage != Default::default();
            partition.reported = update.watermark;
            if let Some(watermark) = update.watermark {
                METRICS.progress.with_label_values(&[update.partition.to_string()]).set(watermark.0 as f64);
            }
        }
        if has_news {
            sums::send(self.stamps, &mut aggregated, outbox)?;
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

        let progress: BTreeMap<_, _> =
            self.partitions.keys().map(|&number| (number, self.progress(number))).collect();
        self.alignment.update(&progress, count, input);
        for (&number, partition) in &mut self.partitions {
            if !outbox.is_partial {
                partition.stored_progress = progress[&number];
            }
            input.set_paused(
                number,
                self.alignment.ahead.contains(&number) || self.moves.held(number).is_some(),
            )?;
        }
        Ok(Work::Done)
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.cadence.note_whole_commit();
        self.moves.save(changes)?;
        Ok(self.aggregator.save(changes)?)
    }

    fn first_unfinished(&self, partition: u32) -> Option<i64> {
        self.moves.held(partition).map(|held| held.offset)
    }

    fn note(&self, partition: u32) -> String {
        self.partitions.get(&partition).map_or(Progress::Unknown, |own| own.stored_progress).note()
    }
}
