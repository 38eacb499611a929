//! Reads the series that a live run has published, each value in its last revision.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use flowseer_kafka::Cluster;
use flowseer_kafka::state::read_committed;
use flowseer_schemas::messages::{Direction, Gap, Load, Rate, Threshold, Volume};
use flowseer_schemas::topics::Topic;
use flowseer_schemas::{FiveMinutes, Hour, Second};
use flowseer_state::devices::Bytes;
use flowseer_state::loads::{PastLoad, Value};
use rdkafka::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::files::sorter::{Sorted, Sorter};
use crate::files::table::{Point, Series};
use crate::flows_topic::history::GROUP;

/// They sort by window and series, and then with the newest revision last.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Revision<Window, Key, Content> {
    window: Window,
    key: Key,
    as_of: Window,
    content: Content,
}

/// One window after another.
pub struct Windows<Window, Key, Content>(Sorted<Revision<Window, Key, Content>>);

/// What a window holds for each of its series.
type Contents<Key, Content> = BTreeMap<Key, Content>;

impl<Window, Key, Content> Windows<Window, Key, Content>
where
    Window: Copy + Ord + Serialize + DeserializeOwned,
    Key: Ord + Serialize + DeserializeOwned,
    Content: Ord + Serialize + DeserializeOwned,
{
    fn next(&mut self) -> Result<Option<(Window, Contents<Key, Content>)>> {
        let Some(window) = self.0.peek().map(|revision| revision.window) else { return Ok(None) };
        let mut last = BTreeMap::new();
        while let Some(revision) = self.0.next_if(|revision| revision.window == window)? {
            last.insert(revision.key, revision.content);
        }
        Ok(Some((window, last)))
    }
}

/// The bytes, those of them that were sent, and whether all are probes.
pub type Volumes = Windows<Hour, Arc<str>, (u64, Option<u64>, bool)>;
/// The bytes and the missing seconds.
pub type Loads = Windows<FiveMinutes, (Arc<str>, Option<Direction>), (u64, u16)>;

impl Volumes {
    /// The volumes of `hour`. Hours are asked for in order.
    pub fn of_hour(&mut self, hour: Hour) -> Result<Vec<(Arc<str>, Bytes)>> {
        while self.0.next_if(|revision| revision.window < hour)?.is_some() {}
        let is_there = self.0.peek().is_some_and(|revision| revision.window == hour);
        let volumes = if is_there { self.next()? } else { None };
        let bytes = |content| match content {
            (bytes, _, true) => Bytes::Probes(bytes),
            (bytes, Some(sent), _) => Bytes::Directed([sent, bytes.saturating_sub(sent)]),
            (bytes, None, _) => Bytes::Undirected(bytes),
        };
        Ok(volumes
            .into_iter()
            .flat_map(|(_, volumes)| volumes)
            .map(|(name, content)| (name, bytes(content)))
            .collect())
    }
}

impl Loads {
    pub fn next_loads(&mut self) -> Result<Option<(FiveMinutes, Vec<PastLoad>)>> {
        let Some((window, loads)) = self.next()? else { return Ok(None) };
        let load = |((group, direction), (bytes, missing_seconds))| PastLoad {
            window,
            group,
            direction,
            value: Value { bytes, missing_seconds },
        };
        Ok(Some((window, loads.into_iter().map(load).collect())))
    }
}

pub struct Published<'a> {
    cluster: &'a Cluster,
    /// Only windows that start in this time are read.
    time: Range<Second>,
    /// Revisions from after this are passed over.
    known_by: Second,
    /// Whether there were any such.
    pub has_later_revisions: bool,
    /// Whether retention may have deleted some of what was asked for.
    pub is_cut: bool,
    /// Messages that are not what their topic should hold.
    pub unreadable: u64,
}

impl<'a> Published<'a> {
    pub fn new(cluster: &'a Cluster, time: Range<Second>, known_by: Second) -> Self {
        Self { cluster, time, known_by, has_later_revisions: false, is_cut: false, unreadable: 0 }
    }

    /// `start` gives a message's time. A topic that does not exist is empty.
    fn read<T: DeserializeOwned>(
        &mut self,
        topic: Topic,
        start: fn(&T) -> Second,
        mut visit: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let cluster = self.cluster;
        let topic = cluster.config.topic(topic);
        if !cluster.has_topic(&topic)? {
            return Ok(());
        }
        // Nothing is published before its time.
        let offsets = cluster.offsets_since(&topic, self.time.start.start())?;
        let mut earliest = Second::ALL.end;
        read_committed(cluster, GROUP, &topic, offsets, |message| {
            let Ok(value) = serde_json::from_slice(message.payload().unwrap_or_default()) else {
                self.unreadable += u64::from(message.payload().is_some());
                return Ok(());
            };
            earliest = earliest.min(start(&value));
            if self.time.contains(&start(&value)) { visit(value) } else { Ok(()) }
        })
        .with_context(|| format!("cannot read {topic}"))?;
        if earliest > self.time.start + Hour::SECONDS {
            for partition in 0..cluster.partitions(&topic)? {
                self.is_cut |= cluster.first_offset(&topic, partition as i32)? > 0;
            }
        }
        Ok(())
    }

    pub fn thresholds(&mut self) -> Result<BTreeMap<Hour, Threshold>> {
        let mut all = BTreeMap::new();
        self.read(
            Topic::Thresholds,
            |of: &Threshold| of.hour.first_second(),
            |threshold| {
                all.entry(threshold.hour).or_insert(Threshold { overlaps: Vec::new(), ..threshold });
                Ok(())
            },
        )?;
        Ok(all)
    }

    /// Whether some exporters were cut off at any time, which the volumes do not show in full.
    pub fn has_outages(&mut self) -> Result<bool> {
        let mut found = false;
        let was_cut = self.is_cut;
        self.read(
            Topic::Gaps,
            |gap: &Gap| gap.start,
            |gap| {
                found |= !gap.exporters.is_empty();
                Ok(())
            },
        )?;
        // Gaps are rare, so the first one says nothing of how far the topic goes back.
        self.is_cut = was_cut;
        Ok(found)
    }

    pub fn volumes(&mut self) -> Result<Volumes> {
        let mut sorter = Sorter::default();
        let known_by = self.known_by;
        let mut is_later = false;
        self.read(
            Topic::Volumes,
            |volume: &Volume| volume.hour.first_second(),
            |volume| {
                let Volume { hour: window, device: key, bytes, bytes_sent, only_probes, as_of, .. } = volume;
                is_later |= as_of.first_second() > known_by;
                let revision = Revision { window, key, as_of, content: (bytes, bytes_sent, only_probes) };
                if as_of.first_second() <= known_by { sorter.push(revision) } else { Ok(()) }
            },
        )?;
        self.has_later_revisions |= is_later;
        Ok(Windows(sorter.finish()?))
    }

    pub fn loads(&mut self) -> Result<Loads> {
        let mut sorter = Sorter::default();
        let known_by = self.known_by;
        let mut is_later = false;
        self.read(
            Topic::Loads,
            |load: &Load| load.time.first_second(),
            |load| {
                let Load { time: window, group, direction, bytes, observed, as_of } = load;
                let missing_seconds = ((1.0 - observed) * FiveMinutes::SECONDS as f32).round() as u16;
                is_later |= as_of.first_second() > known_by;
                let revision =
                    Revision { window, key: (group, direction), as_of, content: (bytes, missing_seconds) };
                if as_of.first_second() <= known_by { sorter.push(revision) } else { Ok(()) }
            },
        )?;
        self.has_later_revisions |= is_later;
        Ok(Windows(sorter.finish()?))
    }

    pub fn rates(&mut self) -> Result<Series> {
        let mut sorter = Sorter::default();
        self.read(
            Topic::Rates,
            |rate: &Rate| rate.second,
            |Rate { second, stream, flows }| {
                sorter.push(Point { time: second, name: stream, direction: None, value: flows })
            },
        )?;
        Series::new(sorter)
    }
}
