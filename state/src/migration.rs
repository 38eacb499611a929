//! From format version 1, in which one partition held all of a role's state, to state for each partition or shard.
//!
//! The state of the rate role and of the relay has not changed.

use std::collections::BTreeMap;

use flowseer_schemas::{Address, Device, Hour, Millis, Second};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::aggregate::{Collector, PartitionWatermark, Partitioning, RunningTotal};
use crate::decoder::{Announcements, DomainId, DomainState, Findings, HeldKey, HeldSet, Protocol, Sequence};
use crate::devices::{
    Bytes, CloseLog, HistoryPosition, OpenHour, Reports, Samples, Threshold, WindowPosition, keys,
};
use crate::sums::{DeviceBytes, DeviceSums, Point, PointSums, Stamp, Stamped, WatermarkUpdate, Watermarks};
use crate::{Changes, Journal, Result, State, Stored, all, decode};

/// Reads any type as version 1 wrote it.
#[derive(Default, Serialize, Deserialize)]
struct V1<T>(T);

impl<T: Serialize + DeserializeOwned> Stored for V1<T> {
    const VERSION: u8 = 1;
}

fn entry<T: Serialize + DeserializeOwned>(old: &State, key: &str) -> Result<Option<T>> {
    old.get(key).map(|bytes| decode(bytes).map(|V1(value)| value)).transpose()
}

fn entries<'a, T: Serialize + DeserializeOwned + 'a>(
    old: &'a State,
    prefix: &'a str,
) -> impl Iterator<Item = Result<T>> {
    all(old, prefix).map(|entry| entry.map(|V1(value)| value))
}

/// Entries whose format has not changed.
fn copy(old: &State, from: &str, to: String, changes: &mut Changes) {
    changes.0.extend(old.get(from).map(|bytes| (to, Some(bytes.clone()))));
}

#[derive(Serialize, Deserialize)]
struct Progress {
    passed: Option<Second>,
    last_heartbeat: Option<Second>,
    collectors: BTreeMap<String, (Millis, Millis)>,
    swept_minute: Option<i64>,
    lost: bool,
}

/// Version 1 had an entry for each key of a map.
fn into_journal<Old, K, S>(
    old: &State,
    [from, to]: [String; 2],
    changes: &mut Changes,
    upgrade: impl Fn(Old) -> (K, S),
) -> Result<()>
where
    Old: Serialize + DeserializeOwned,
    K: Ord + Copy + Serialize + DeserializeOwned,
    S: Stored + Clone,
{
    let mut journal = Journal::default();
    for entry in entries(old, &from) {
        let (key, value) = upgrade(entry?);
        journal.insert(key, value);
    }
    journal.save(&to, changes, S::clone)
}

/// Version 1 knew one export process for each address.
fn domain((exporter, protocol, number): (Address, Protocol, u32)) -> DomainId {
    DomainId { exporter, protocol, number, process: 0 }
}

/// The state of one of `aggregate`'s input partitions.
pub fn aggregate(old: &State, partition: u32, changes: &mut Changes) -> Result<()> {
    let key = |name: &str| format!("{partition}/{name}");
    ["offset", "counters", "settings"].into_iter().for_each(|name| copy(old, &key(name), key(name), changes));
    if let Some(Progress { passed, last_heartbeat, collectors, swept_minute, lost }) =
        entry(old, &key("progress"))?
    {
        let collector = |(name, (from, to))| (name, Collector { from, to, ..Collector::default() });
        let collectors = collectors.into_iter().map(collector).collect();
        let watermark = PartitionWatermark {
            watermark: passed,
            last_heartbeat,
            collectors,
            swept_minute,
            lost,
            ..Default::default()
        };
        changes.put(key("watermark"), &watermark)?;
    }
    if let Some(Some((first, last))) = entry(old, &key("layout"))? {
        changes.put(key("partitioning"), &Partitioning { first, last, moves_until: None })?;
    }
    into_journal(old, ["pulse/", "domains/"].map(key), changes, |(id, last_heard, last, expected, owed)| {
        let sequence = Sequence { last, expected, owed, is_erratic: false };
        (domain(id), DomainState { last_heard, sequence, ..DomainState::default() })
    })?;
    into_journal(
        old,
        ["domain/", "announcements/"].map(key),
        changes,
        |(id, templates, sampling_rates, boot, templates_came)| {
            let findings = Findings { has_flows: true, is_exporting: true, ..Findings::default() };
            (domain(id), Announcements { templates, sampling_rates, boot, templates_came, findings })
        },
    )?;
    into_journal(old, ["held/", "held/"].map(key), changes, |(id, template, serial, received, payload)| {
        (
            HeldKey { domain: domain(id), template, serial },
            HeldSet { received, payload, unscaled: Vec::new() },
        )
    })?;
    into_journal(old, ["total/", "totals/"].map(key), changes, |entry: ((Address, u64), RunningTotal)| entry)
}

/// What one exporter had reported of one device, both directions together.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Share {
    bytes: u64,
    unscaled: u64,
    lowest_key: u64,
    sent: bool,
}

impl From<Share> for DeviceBytes {
    /// The bytes go where they show whether the device has sent any.
    fn from(Share { bytes, lowest_key, sent, .. }: Share) -> Self {
        Self {
            bytes: if sent { [bytes, 0] } else { [0, bytes] },
            lowest_hash: [(lowest_key >> 32) as u32; 2],
        }
    }
}

#[derive(Serialize, Deserialize)]
enum Shares {
    One([(Address, Share); 1]),
    Many(Vec<(Address, Share)>),
}

#[derive(Serialize, Deserialize)]
struct ExporterReports {
    shares: Vec<(Device, Shares)>,
    len: usize,
    samples: BTreeMap<Address, Vec<(u64, Device)>>,
}

impl ExporterReports {
    fn of_shard(&self, shard: usize, hour: Hour, close: Hour) -> Reports {
        let mut places = BTreeMap::new();
        let mut reports = Reports { hour, close, ..Reports::default() };
        for (device, shares) in self.shares.iter().filter(|(device, _)| device.shard() == shard) {
            let shares = match shares {
                Shares::One(one) => &one[..],
                Shares::Many(many) => many,
            };
            for &(exporter, share) in shares {
                let place = *places.entry(exporter).or_insert_with(|| {
                    reports.points.push(Point::undirected(exporter));
                    reports.points.len() as u32 - 1
                });
                reports.rows.push((device.clone(), place, share.into()));
            }
        }
        reports.rows.sort_by(|a, b| a.0.cmp(&b.0));
        reports
    }
}

#[derive(Serialize, Deserialize)]
struct Open {
    has_records: bool,
    reports: BTreeMap<Hour, ExporterReports>,
    too_old_bytes: u64,
    over_limit_bytes: u64,
}

/// The state of these shards of the device role. What belongs to no device goes to the first shard.
pub fn devices(old: &State, shards: &[usize], changes: &mut Changes) -> Result<()> {
    let (watermarks, next): (Watermarks, Option<Hour>) = entry(old, "windows")?.unwrap_or_default();
    let position: HistoryPosition = entry(old, "position")?.unwrap_or_default();
    for &shard in shards {
        copy(old, "0/settings", format!("{shard}/settings"), changes);
        let windows = WindowPosition { watermarks: watermarks.clone(), next, ..WindowPosition::default() };
        changes.put(keys::windows(shard), &windows)?;
        changes.put(keys::history(shard), &position)?;
        if shard == 0 {
            copy(old, "0/counters", "0/counters".to_owned(), changes);
        }
    }
    // Version 1 kept only the sum of an hour's revisions. They are filed as if the last close had made them.
    let last_close = position.last_closed.unwrap_or_default();
    let mut last_logs =
        Vec::from_iter(shards.iter().map(|_| CloseLog { close: last_close, ..CloseLog::default() }));
    for entry in entries::<(Threshold, Vec<(Device, u64, Option<u64>)>)>(old, "hour/") {
        let (threshold, volumes) = entry?;
        let hour = threshold.hour;
        for (&shard, last_log) in shards.iter().zip(&mut last_logs) {
            let mut own_log = CloseLog { close: hour, ..CloseLog::default() };
            for (device, bytes, at_close) in volumes.iter().filter(|(device, ..)| device.shard() == shard) {
                let at_close = at_close.unwrap_or(*bytes);
                for (log, part) in [(&mut own_log, at_close), (&mut *last_log, bytes - at_close)] {
                    if part > 0 {
                        log.additions
                            .entry(hour)
                            .or_default()
                            .push((device.clone(), Bytes::Undirected(part)));
                    }
                }
            }
            if hour == last_close {
                last_log.thresholds.push(threshold);
                last_log.additions.extend(own_log.additions);
            } else {
                changes.put(
                    keys::close_log(shard, hour),
                    &CloseLog { thresholds: vec![threshold], ..own_log },
                )?;
            }
        }
    }
    for (&shard, log) in shards.iter().zip(&last_logs).filter(|_| position.last_closed.is_some()) {
        changes.put(keys::close_log(shard, last_close), log)?;
    }
    for entry in entries::<(Hour, Vec<u8>)>(old, "ledger/") {
        let (hour, ledger) = entry?;
        let V1((reports, _removed)): V1<(ExporterReports, Vec<(Device, u64)>)> = decode(&ledger)?;
        for &shard in shards {
            changes.put(keys::reports(shard, hour, hour), &reports.of_shard(shard, hour, hour))?;
        }
    }
    for entry in entries::<(Hour, Open)>(old, "open/") {
        let (close, open) = entry?;
        for &shard in shards {
            let of_hour = |(&hour, reports): (&Hour, &ExporterReports)| {
                (reports.of_shard(shard, hour, close), Samples { hour, ..Samples::default() })
            };
            let if_first = |bytes| if shard == 0 { bytes } else { 0 };
            let own = OpenHour {
                close,
                has_records: open.has_records,
                hours: open.reports.iter().map(of_hour).collect(),
                too_old_bytes: if_first(open.too_old_bytes),
                over_limit_bytes: if_first(open.over_limit_bytes),
                ..OpenHour::default()
            };
            changes.put(keys::open(shard, close), &own)?;
        }
    }
    Ok(())
}

type ExporterSums = (Hour, Hour, Address, Vec<(Device, Share)>);

/// A message of `device-sums.v1`, as one message for each of these shards.
pub fn device_sums(message: &[u8], shards: &[usize]) -> Result<Stamped<Vec<DeviceSums>>> {
    let V1((stamp, rows, update)): V1<(Stamp, Vec<ExporterSums>, WatermarkUpdate)> = decode(message)?;
    let of_shard = |&shard: &usize| {
        let point = |(close, hour, exporter, shares): &ExporterSums| {
            let own = shares.iter().filter(|(device, _)| device.shard() == shard);
            PointSums {
                close: *close,
                hour: *hour,
                check: close.first_five_minutes(),
                point: Point::undirected(*exporter),
                devices: own.map(|(device, share)| (device.clone(), (*share).into())).collect(),
                sample: Vec::new(),
            }
        };
        DeviceSums {
            points: rows.iter().map(point).collect(),
            hours: rows.iter().map(|&(close, hour, ..)| (close, hour)).collect(),
            updates: vec![update.clone()],
            outages: Vec::new(),
        }
    };
    Ok(Stamped(stamp, shards.iter().map(of_shard).collect()))
}
