//! What a part of the pipeline has to do, for a worker to drive it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flowseer_schemas::topics::Topic;
use flowseer_state::{Changes, State};
use rdkafka::message::BorrowedMessage;
use serde::Serialize;

use super::{FormerState, Input};
use crate::Cluster;
use crate::producer::Outgoing;

/// What the next transaction will hold.
#[derive(Default)]
pub struct Outbox<O> {
    pub messages: Vec<Outgoing>,
    pub(super) series: Vec<Series>,
    in_series: usize,
    /// For all workers of the role to [hear](Role::hear).
    pub broadcast: Changes,
    pub observed: O,
    /// Commit now, even with no messages.
    pub urgent: bool,
    /// Commit the messages without the state. A successor then reads again from the last whole commit, and
    /// [`Input::is_read_again`] tells it which input these messages have covered.
    pub is_partial: bool,
}

/// Takes a message's key and value.
type Sink<'a> = &'a mut dyn FnMut(Option<&[u8]>, Option<&[u8]>) -> Result<()>;
/// Messages that are turned into JSON only as they are sent, since a large network's hour would take a gigabyte.
type Series = (Topic, Box<dyn FnOnce(Sink<'_>) -> Result<()>>);

impl<O> Outbox<O> {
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
        self.messages.len() + self.in_series + self.broadcast.0.len()
    }
}

pub struct Wiring {
    pub name: &'static str,
    pub input: Topic,
    pub state: Topic,
    pub outputs: &'static [Topic],
    /// A topic over which the role's workers talk to each other.
    pub broadcast: Option<Topic>,
    /// Whether to gather input for the [batch time](Role::batch_time), or to work as soon as there is some.
    pub lingers: bool,
    /// Whether workers divide the partitions. Otherwise the owner of the first takes all.
    pub shares_input: bool,
}

impl Wiring {
    pub fn topics(&self) -> impl Iterator<Item = Topic> + use<> {
        [self.input, self.state, Topic::Counters]
            .into_iter()
            .chain(self.broadcast)
            .chain(self.outputs.iter().copied())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Done,
    /// More is ready. It is committed before any more is read, which keeps a backlog out of memory.
    More,
}

pub trait Role<O>: Send {
    fn wiring(&self) -> Wiring;
    /// Forgets everything, and carries on from `state` with the `owned` partitions.
    fn restore(&mut self, state: State, owned: &[u32]) -> Result<()>;
    /// So many messages before the partition's next one were deleted unread. At a first start that number is zero.
    fn lose(&mut self, partition: u32, messages: u64, outbox: &mut Outbox<O>);
    fn accept(
        &mut self,
        message: &BorrowedMessage<'_>,
        input: &mut Input<'_>,
        outbox: &mut Outbox<O>,
    ) -> Result<()>;
    fn work(&mut self, input: &mut Input<'_>, outbox: &mut Outbox<O>) -> Result<Work>;
    /// Always called right after `work`, for a commit that is not [partial](Outbox::is_partial).
    fn save(&mut self, changes: &mut Changes) -> Result<()>;

    /// Takes an entry that some worker has broadcast, perhaps long ago.
    fn hear(&mut self, _entry: &str, _value: &[u8]) -> Result<()> {
        Ok(())
    }

    /// What [`Self::migrate`] has to wait for, if anything.
    fn migration_waits_for(&self, _: &Cluster) -> Result<Option<&'static str>> {
        Ok(None)
    }

    /// The state of `former.slots` in today's format.
    fn migrate(&mut self, _: &Cluster, _former: &FormerState, _: &mut Outbox<O>) -> Result<Changes> {
        Ok(Changes::default())
    }

    /// How long a role that lingers gathers input, of which it has had `elapsed`. It is asked again as input comes.
    fn batch_time(&mut self, commit_interval: Duration, _elapsed: Duration, _is_backlog: bool) -> Duration {
        commit_interval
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
