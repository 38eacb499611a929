//! The `aggregate` role: from the flows topic to partial sums for the lanes, and to dead letters.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use flowseer_decoding::message::Format;
use flowseer_operators::aggregate::{Aggregator, Gathered, Lanes};
use flowseer_operators::partial::{DeviceSums, Partial, Report, StreamCounts};
use flowseer_operators::settings::Settings;
use flowseer_schemas::Second;
use flowseer_schemas::stored::{self, Changes, State};
use flowseer_schemas::topics::Topic;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::Serialize;

use super::dead_letters::DeadLetters;
use super::lane::SUMS_KEY;
use super::pace::{Pace, Standing};
use crate::kafka::incoming::FlowsReader;
use crate::kafka::producer::Outgoing;
use crate::kafka::worker::{Input, Outbox, Role, Stamp, Wiring, Work};
use crate::observed::Observed;
use crate::service::metrics::METRICS;

/// At under 90 bytes a value, a message stays below a broker's default limit.
const VALUES_PER_MESSAGE: usize = 10_000;
/// Of receive time, in a transaction that is made longer for a backlog.
const MAX_BATCH_SECONDS: i64 = 600;
const IDLE_REPORT_INTERVAL: Duration = Duration::from_millis(500);

pub const WIRING: Wiring = Wiring {
    name: "aggregate",
    input: Topic::Flows,
    state: Topic::AggregateState,
    outputs: &[Topic::DeviceSums, Topic::RateCounts, Topic::DeadLetters],
    lingers: true,
    shares_input: true,
};

/// Akvorado's messages are read as the relay has put them in order.
pub fn wiring(format: Option<Format>) -> Wiring {
    Wiring { input: if format == Some(Format::Akvorado) { Topic::Relayed } else { Topic::Flows }, ..WIRING }
}

struct Watch {
    /// When the partition counts as quiet, unless a message comes first.
    quiet_at: Instant,
    reported: Option<Second>,
    idle_since: Option<Instant>,
}

pub struct AggregateRole {
    aggregator: Aggregator,
    stamp: Stamp,
    input: Topic,
    reader: FlowsReader,
    idle_after: Duration,
    partitions: BTreeMap<u32, Watch>,
    pace: Pace,
    dead_letters: DeadLetters,
}

impl AggregateRole {
    pub fn new(settings: &Settings, stamp: Stamp, idle_after: Duration) -> Result<Self> {
        Ok(Self {
            stamp,
            aggregator: Aggregator::new(settings, Lanes::BOTH)?,
            input: wiring(settings.flows.format).input,
            reader: FlowsReader::new(&settings.flows)?,
            idle_after,
            partitions: BTreeMap::new(),
            pace: Pace::default(),
            dead_letters: DeadLetters::default(),
        })
    }

    fn standing(&self, partition: u32) -> Standing {
        match self.aggregator.passed(partition) {
            _ if self.partitions.get(&partition).is_some_and(|watch| watch.idle_since.is_some()) => {
                Standing::Idle
            }
            passed => passed.map_or(Standing::Unknown, Standing::At),
        }
    }
}

impl Role for AggregateRole {
    fn wiring(&self) -> Wiring {
        Wiring { input: self.input, ..WIRING }
    }

    fn restore(&mut self, state: &State, owned: &[u32], partitions: u32) -> Result<()> {
        let watch = || Watch { quiet_at: Instant::now() + self.idle_after, reported: None, idle_since: None };
        self.pace = Pace::default();
        self.partitions = owned.iter().map(|&partition| (partition, watch())).collect();
        Ok(self.aggregator.restore(state, owned, partitions)?)
    }

    fn lose(&mut self, partition: u32) {
        self.aggregator.lose(partition);
    }

    /// Thin traffic would only leave the lanes with more open windows.
    fn has_room(&self) -> bool {
        let lead =
            |(&partition, watch): (&u32, &Watch)| Some(self.aggregator.passed(partition)? - watch.reported?);
        self.partitions.iter().filter_map(lead).max().is_some_and(|seconds| seconds < MAX_BATCH_SECONDS)
    }

    fn note(&self, partition: u32) -> String {
        self.standing(partition).note()
    }

    fn accept(&mut self, message: &BorrowedMessage<'_>, outbox: &mut Outbox) -> Result<()> {
        let partition = message.partition() as u32;
        let before = self.aggregator.passed(partition);
        if let Err(reason) = self.reader.feed(message, partition, &mut self.aggregator)? {
            outbox.set_aside(self.dead_letters.of_message(message, &reason));
        }
        // A partition that gets nothing but rubbish is quiet too.
        if let Some(watch) =
            self.partitions.get_mut(&partition).filter(|_| self.aggregator.passed(partition) != before)
        {
            (watch.quiet_at, watch.idle_since) = (Instant::now() + self.idle_after, None);
        }
        Ok(())
    }

    fn work(&mut self, input: &mut Input<'_>, outbox: &mut Outbox) -> Result<Work> {
        let partitions = input.partition_count(self.input)?;
        for (&partition, watch) in &mut self.partitions {
            // This waits longer than the idle rule, since a collector with a good clock may only be between flushes.
            if watch.idle_since.is_some_and(|since| since.elapsed() > self.idle_after) {
                self.aggregator.follow_pending_jump(partition);
            }
            let Gathered { sums, counts, mut report, tally, exporters, abandoned } =
                self.aggregator.drain(partition, partitions)?;
            outbox.observed.merge(&Observed { tally, exporters });
            abandoned.into_iter().for_each(|set| outbox.set_aside(self.dead_letters.of_held_data(set)));
            if Instant::now() > watch.quiet_at {
                report.idle = input.is_read_to_end(partition);
                watch.quiet_at = Instant::now() + IDLE_REPORT_INTERVAL;
                watch.idle_since = report.idle.then(|| watch.idle_since.unwrap_or_else(Instant::now));
            }
            let moved = std::mem::replace(&mut watch.reported, report.passed) != report.passed;
            if let Some(passed) = report.passed.filter(|_| moved) {
                METRICS.progress.with_label_values(&[partition.to_string()]).set(passed.0 as f64);
            }
            let has_news = moved || report.idle || report.evidence != Default::default();
            if has_news || !sums.is_empty() {
                let rows = sums.iter().flat_map(|sums @ &DeviceSums { close, hour, exporter, .. }| {
                    pieces(&sums.shares)
                        .map(move |shares| (shares.len(), DeviceSums { close, hour, exporter, shares }))
                });
                send(Topic::DeviceSums, rows, (self.stamp, &report), outbox)?;
            }
            if has_news || !counts.is_empty() {
                let rows = counts.iter().flat_map(|StreamCounts { stream, counts }| {
                    pieces(counts)
                        .map(|counts| (counts.len(), StreamCounts { stream: stream.clone(), counts }))
                });
                send(Topic::RateCounts, rows, (self.stamp, &report), outbox)?;
            }
        }
        let standings =
            self.partitions.keys().map(|&partition| (partition, self.standing(partition))).collect();
        self.pace.keep(&standings, partitions, input)?;
        Ok(Work::Done)
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        Ok(self.partitions.keys().try_for_each(|&partition| self.aggregator.save(partition, changes))?)
    }
}

/// At least one, even of nothing.
fn pieces<T: Clone>(values: &[T]) -> impl Iterator<Item = Vec<T>> {
    values.chunks(VALUES_PER_MESSAGE).map(<[T]>::to_vec).chain(values.is_empty().then(Vec::new))
}

/// Each row comes with its number of values. Only the last message carries the progress, so no window closes before
/// all its rows are in.
fn send<Row: Serialize>(
    topic: Topic,
    rows: impl Iterator<Item = (usize, Row)>,
    (stamp, report): (Stamp, &Report),
    outbox: &mut Outbox,
) -> Result<()> {
    let mut emit = |rows, report| {
        let value = stored::encode(&(stamp, Partial { rows, report }));
        value.map(|value| outbox.messages.push(Outgoing::new(topic, Some(SUMS_KEY.to_vec()), Some(value))))
    };
    let (mut gathered, mut size) = (Vec::new(), 0);
    for (values, row) in rows {
        if size + values > VALUES_PER_MESSAGE {
            let no_news =
                Report { partition: report.partition, partitions: report.partitions, ..Report::default() };
            emit(std::mem::take(&mut gathered), no_news)?;
            size = 0;
        }
        gathered.push(row);
        size += values + 1;
    }
    Ok(emit(gathered, report.clone())?)
}
