//! What a part of the pipeline has to do, for a worker to drive it.

use std::sync::Arc;

use anyhow::Result;
use flowseer_schemas::stored::{Changes, State};
use flowseer_schemas::topics::Topic;
use rdkafka::message::BorrowedMessage;
use serde::Serialize;

use super::Input;
use crate::kafka::producer::Outgoing;
use crate::observed::Observed;

/// What the next transaction will hold.
#[derive(Default)]
pub struct Outbox {
    pub messages: Vec<Outgoing>,
    pub(super) series: Vec<Series>,
    in_series: usize,
    pub observed: Observed,
    /// Commit now, even with no messages.
    pub urgent: bool,
}

/// Takes a message's key and value.
type Sink<'a> = &'a mut dyn FnMut(Option<&[u8]>, Option<&[u8]>) -> Result<()>;
/// Messages that are turned into JSON only as they are sent, since a large network's hour would take a gigabyte.
type Series = (Topic, Box<dyn FnOnce(Sink<'_>) -> Result<()>>);

impl Outbox {
    pub fn publish<T: Serialize + 'static>(
        &mut self,
        topic: Topic,
        values: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator + 'static>,
        key: fn(&T) -> Option<&str>,
    ) {
        let mut values = values.into_iter();
        let count = values.len();
        let write = move |sink: Sink<'_>| {
            let mut json = Vec::new();
            values.try_for_each(|value| {
                json.clear();
                serde_json::to_writer(&mut json, &value)?;
                sink(key(&value).map(str::as_bytes), Some(&json))
            })
        };
        self.add(count, (topic, Box::new(write)));
    }

    /// Writes tombstones, in order with what is published.
    pub fn withdraw(&mut self, topic: Topic, keys: Vec<Arc<str>>) {
        self.add(
            keys.len(),
            (topic, Box::new(move |sink| keys.iter().try_for_each(|key| sink(Some(key.as_bytes()), None)))),
        );
    }

    fn add(&mut self, count: usize, series: Series) {
        self.in_series += count;
        self.series.extend((count > 0).then_some(series));
    }

    pub fn count(&self) -> usize {
        self.messages.len() + self.in_series
    }
}

pub struct Wiring {
    pub name: &'static str,
    pub input: Topic,
    pub state: Topic,
    pub outputs: &'static [Topic],
    /// Whether to gather input for the whole commit interval, or to work as soon as there is some.
    pub lingers: bool,
    /// Whether workers divide the partitions. Otherwise the owner of the first takes all.
    pub shares_input: bool,
}

impl Wiring {
    pub fn topics(&self) -> impl Iterator<Item = Topic> + use<> {
        [self.input, self.state, Topic::Counters].into_iter().chain(self.outputs.iter().copied())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Done,
    /// More is ready. It is committed before any more is read, which keeps a backlog out of memory.
    More,
}

pub trait Role: Send {
    fn wiring(&self) -> Wiring;
    /// Forgets everything, and carries on from `state` with the `owned` ones of so many `partitions`.
    fn restore(&mut self, state: &State, owned: &[u32], partitions: u32) -> Result<()>;
    /// Messages before the partition's next one were deleted unread.
    fn lose(&mut self, partition: u32);
    fn accept(&mut self, message: &BorrowedMessage<'_>, outbox: &mut Outbox) -> Result<()>;
    fn work(&mut self, input: &mut Input<'_>, outbox: &mut Outbox) -> Result<Work>;
    /// Always called right after `work`.
    fn save(&mut self, changes: &mut Changes) -> Result<()>;

    /// Whether it gains from taking more of a backlog into one transaction.
    fn has_room(&self) -> bool {
        false
    }

    /// Whether `work` has to finish what has been accepted before any more is.
    fn is_at_barrier(&self) -> bool {
        false
    }

    /// The offset of the first message that is in neither the output nor the state, if it has accepted any such.
    fn first_unfinished(&self, _partition: u32) -> Option<i64> {
        None
    }

    /// What other workers find in [`Input::notes`] after the commit.
    fn note(&self, _partition: u32) -> String {
        String::new()
    }
}
