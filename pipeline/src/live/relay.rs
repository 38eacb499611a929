//! The relay, for Akvorado's topic. That spreads an exporter over all partitions, so one worker merges them by
//! receive time and writes them anew, keyed by exporter, for `aggregate` to read.
//!
//! A message waits until every partition is past the second that its own was in. Waiting messages are not
//! stored: the offsets stay behind them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::Result;
use flowseer_decoding::Address;
use flowseer_decoding::datagram::{Datagram, Delivery, is_flow_export, sending_order};
use flowseer_decoding::message::akvorado::RawFlow;
use flowseer_decoding::message::{DetectedFormat, Format};
use flowseer_operators::settings::FlowSettings;
use flowseer_operators::tally::Counter;
use flowseer_operators::watermark::believes;
use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::topics::Topic;
use flowseer_schemas::{Millis, Second};
use flowseer_state::aggregate::RelayPosition;
use flowseer_state::{Changes, State};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::dead_letters::{DeadLetters, set_aside};
use super::host::Outbox;
use super::idle::IdleTimer;
use super::wiring;
use crate::flows_topic::reader::{check_time, written};
use crate::flows_topic::writer::{datagram_message, heartbeat_messages};
use crate::observed::Observed;
use flowseer_kafka::producer::Outgoing;
use flowseer_kafka::worker::{Input, Role, Wiring, Work};

/// A partition that is ahead is paused with this much waiting.
const PAUSE_BYTES: usize = 16 << 20;
/// With this much, a partition's messages wait for nothing.
const MAX_BYTES: usize = 256 << 20;

struct Unwrapped {
    exporter: Address,
    received: Millis,
    payload: Vec<u8>,
    delivery: Delivery,
}

struct Waiting {
    offset: i64,
    bytes: usize,
    /// The latest second that its partition had shown.
    slot: Option<Second>,
    /// Or its dead letter.
    content: Result<Unwrapped, Outgoing>,
}

struct Source {
    waiting: VecDeque<Waiting>,
    bytes: usize,
    reached: Option<Second>,
    /// Later than `reached` while a jump is pending.
    newest: Option<Second>,
    pending_jump: Option<(Millis, Millis)>,
    idle: IdleTimer,
}

impl Source {
    /// Messages after a jump wait in their own slots. If the jump turns out to be one inlet's wrong clock, they go
    /// out in the present slot, and move nothing on.
    fn hear(&mut self, received: Millis, timeout_millis: i64) {
        let second = Some(received.second());
        self.idle.hear();
        self.newest = self.newest.max(second);
        if believes(&mut self.pending_jump, received, self.reached.map(Second::start), timeout_millis)
            && second >= self.reached
        {
            self.reached = second;
            self.newest = second;
            let ahead = self.waiting.iter_mut().rev().take_while(|waiting| waiting.slot > second);
            ahead.for_each(|waiting| waiting.slot = second);
        }
    }
}

pub struct RelayRole {
    max_skew: Duration,
    collector_timeout_millis: i64,
    idle_after: Duration,
    sources: BTreeMap<u32, Source>,
    position: RelayPosition,
    dead_letters: DeadLetters,
}

impl RelayRole {
    pub fn new(settings: &FlowSettings, idle_after: Duration) -> Self {
        Self {
            max_skew: settings.max_clock_skew,
            collector_timeout_millis: settings.collector_timeout.as_millis() as i64,
            idle_after,
            sources: BTreeMap::new(),
            position: RelayPosition::default(),
            dead_letters: DeadLetters::default(),
        }
    }

    fn unwrap(&self, message: &BorrowedMessage<'_>) -> Result<Unwrapped, String> {
        let payload = message.payload().unwrap_or_default();
        let raw = match DetectedFormat::of(payload) {
            DetectedFormat::Readable(Format::Akvorado) => {
                RawFlow::parse(payload).map_err(|fault| fault.to_string())?
            }
            look => return Err(format!("the topic is Akvorado's, and this looks like {look}")),
        };
        let Datagram { exporter, received, payload, delivery } =
            raw.datagram().map_err(|fault| fault.to_string())?;
        check_time(received, written(message), self.max_skew)?;
        if !is_flow_export(payload) {
            return Err("its payload is not NetFlow, IPFIX or sFlow".to_owned());
        }
        Ok(Unwrapped { exporter, received, payload: raw.payload, delivery })
    }

    /// Slots before this one are whole. A partition that is idle holds none back.
    fn limit(&self, input: &Input<'_>) -> Option<Second> {
        let mut limit = Some(Second(i64::MAX));
        if self.sources.values().any(|source| source.bytes > MAX_BYTES) {
            return limit;
        }
        for (&partition, source) in &self.sources {
            if source.reached < limit && !source.idle.is_idle(input, partition) {
                limit = source.reached;
            }
        }
        limit
    }
}

impl Role<Observed> for RelayRole {
    fn wiring(&self) -> Wiring {
        wiring::RELAY
    }

    fn restore(&mut self, state: State, owned: &[u32]) -> Result<()> {
        self.position = flowseer_state::get(&state, "position")?;
        let source = |partition: &u32| {
            let reached = self.position.slots.get(partition).copied().flatten();
            (
                *partition,
                Source {
                    waiting: VecDeque::new(),
                    bytes: 0,
                    reached,
                    newest: reached,
                    pending_jump: None,
                    idle: IdleTimer::new(self.idle_after),
                },
            )
        };
        self.sources = owned.iter().map(source).collect();
        Ok(())
    }

    fn lose(&mut self, partition: u32, messages: u64, outbox: &mut Outbox) {
        outbox.observed.tally.add(Counter::LostMessages, messages);
        self.position.lost.insert(partition);
    }

    fn accept(
        &mut self,
        message: &BorrowedMessage<'_>,
        _: &mut Input<'_>,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let content = self.unwrap(message).map_err(|reason| self.dead_letters.of_message(message, &reason));
        let Some(source) = self.sources.get_mut(&(message.partition() as u32)) else { return Ok(()) };
        if let Ok(Unwrapped { received, .. }) = content {
            if self.position.lost.remove(&(message.partition() as u32)) {
                let lost = Heartbeat::Lost { from: source.reached.unwrap_or_default().start(), to: received };
                outbox.messages.extend(heartbeat_messages(Topic::Relayed, 1, &lost)?);
            }
            source.hear(received, self.collector_timeout_millis);
        }
        let bytes = message.payload_len() + size_of::<Waiting>();
        source.bytes += bytes;
        source.waiting.push_back(Waiting { offset: message.offset(), bytes, slot: source.newest, content });
        Ok(())
    }

    fn work(&mut self, input: &mut Input<'_>, outbox: &mut Outbox) -> Result<Work> {
        if self.sources.values().all(|source| source.waiting.is_empty()) {
            return Ok(Work::Done);
        }
        let limit = self.limit(input);
        let mut ready = Vec::new();
        for (&partition, source) in &mut self.sources {
            while let Some(Waiting { bytes, slot, content, .. }) =
                source.waiting.pop_front_if(|next| next.slot < limit)
            {
                source.bytes -= bytes;
                source.reached = source.reached.max(slot);
                self.position.slots.insert(partition, slot);
                match content {
                    Ok(datagram) => ready.push((slot, datagram)),
                    Err(letter) => set_aside(outbox, letter),
                }
            }
            input.set_paused(partition, source.bytes > PAUSE_BYTES && source.reached > limit)?;
        }
        ready.sort_by_cached_key(|(slot, datagram)| {
            (*slot, datagram.received, datagram.exporter, sending_order(&datagram.payload))
        });
        for (slot, Unwrapped { exporter, received, payload, delivery }) in ready {
            if let Some(second) = slot.filter(|_| slot > self.position.last_heartbeat) {
                let partitions = input.partition_count(Topic::Relayed)?;
                outbox.messages.extend(heartbeat_messages(
                    Topic::Relayed,
                    partitions,
                    &Heartbeat::Recorded { at: second.start() },
                )?);
                self.position.last_heartbeat = slot;
            }
            outbox.messages.push(datagram_message(
                Topic::Relayed,
                Datagram { exporter, received, payload: &payload, delivery },
            ));
        }
        Ok(Work::Done)
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        Ok(changes.put("position", &self.position)?)
    }

    fn first_unfinished(&self, partition: u32) -> Option<i64> {
        self.sources.get(&partition)?.waiting.front().map(|waiting| waiting.offset)
    }
}
