//! The settings that stored state was made under. Others are refused, until the operator says that they are meant.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use flowseer_operators::settings::{STREAM_SETTING, Settings};
use flowseer_schemas::hash::stable_hash;
use flowseer_state::sums::Stamp;
use flowseer_state::{Changes, State, worker};
use tracing::warn;

const MAX_SHOWN_BYTES: usize = 300;
/// The settings that format version 1 hashes. This list never changes.
const FIRST_SETTINGS: [&str; 12] = [
    "devices.grace",
    "devices.ipv4_prefix",
    "devices.ipv6_prefix",
    "devices.networks",
    "devices.only_senders",
    "devices.revision_hours",
    "rates.count_by",
    "rates.grace",
    "rates.streams",
    "threshold.percentile",
    "threshold.rank_silent_hours",
    "threshold.window_hours",
];

/// The default streams of format version 1. Streams come and go freely, so the hash has these in place of the real
/// ones, and stays what it was for workers with default settings.
const FIRST_STREAMS: [(&str, &str); 2] =
    [("all", "incoming"), ("web", "incoming AND (src_port IN (80, 443) OR dst_port IN (80, 443))")];
const FIRST_STREAMS_SETTING: &str = "rates.streams";

/// What `aggregate` puts on its sums.
#[derive(Clone, Copy)]
pub struct Stamps {
    pub own: Stamp,
    /// In a rolling update, a rate stage of format version 1 may still read the counts. They carry the stamp that it
    /// expects, and their details carry the other.
    pub version_1: Stamp,
}

#[derive(Clone)]
pub struct StoredSettings {
    stored: worker::Settings,
    streams: BTreeMap<String, String>,
    /// What a worker of format version 1 with these very streams has put on its sums.
    first_hash: u64,
}

/// As format version 1 has stored it.
fn quoted(text: &str) -> String {
    let escape =
        |letter: char| if letter == '\'' { letter.to_string() } else { letter.escape_debug().to_string() };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// Settings that a later release adds count only away from their default, which keeps the behaviour from before them.
/// So an upgrade with unchanged settings leaves the hash as it was, and sums in flight stay valid.
fn hash<'a>(
    values: &BTreeMap<String, String>,
    defaults: &BTreeMap<String, String>,
    streams: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> u64 {
    let streams = Vec::from_iter(
        streams.into_iter().map(|(name, predicate)| format!("{}: {}", quoted(name), quoted(predicate))),
    );
    let mut values = values.clone();
    values.retain(|name, _| !name.starts_with(STREAM_SETTING));
    values.insert(FIRST_STREAMS_SETTING.to_owned(), format!("{{{}}}", streams.join(", ")));
    let mut text = String::new();
    for (name, value) in &values {
        if FIRST_SETTINGS.contains(&name.as_str()) {
            text += &format!("{value}\0");
        } else if defaults.get(name) != Some(value) {
            text += &format!("{name}={value}\0");
        }
    }
    stable_hash(&Vec::from_iter(text.bytes().map(u128::from)))
}

impl StoredSettings {
    pub fn new(settings: &Settings, revision: u32) -> Self {
        let values = settings.meanings();
        let defaults = Settings::default().meanings();
        let streams = settings.rates.streams.clone();
        let first_hash =
            hash(&values, &defaults, streams.iter().map(|(name, predicate)| (&**name, &**predicate)));
        let stored = worker::Settings { revision, hash: hash(&values, &defaults, FIRST_STREAMS), values };
        Self { stored, streams, first_hash }
    }

    /// The streams that a worker of format version 1 has counted, which its sums show only by their stamp.
    pub fn streams_of_version_1(&self, (_, hash): Stamp) -> Vec<Arc<str>> {
        match hash == self.stored.hash {
            true => FIRST_STREAMS.iter().map(|&(name, _)| name.into()).collect(),
            false => self.streams.keys().map(|name| name.as_str().into()).collect(),
        }
    }

    /// Format version 1 has all streams in one text. Returns those whose predicate is another there.
    fn streams_changed_since_version_1(&self, earlier: &worker::Settings) -> Vec<String> {
        let all = earlier.values.get(FIRST_STREAMS_SETTING).map_or("", String::as_str);
        let has_changed = |(name, predicate): &(&String, &String)| {
            all.split_once(&format!("{}: ", quoted(name)))
                .is_some_and(|(_, rest)| !rest.starts_with(&quoted(predicate)))
        };
        self.streams
            .iter()
            .filter(has_changed)
            .map(|(name, _)| format!("`{STREAM_SETTING}{name}` has changed"))
            .collect()
    }

    pub fn stamps(&self) -> Stamps {
        let worker::Settings { revision, hash, .. } = self.stored;
        let has_default_streams = self.streams == Settings::default().rates.streams;
        Stamps {
            own: (revision, hash),
            version_1: (revision, if has_default_streams { hash } else { self.first_hash }),
        }
    }

    /// Refuses sums that were made under other settings, unless those are of an earlier revision.
    pub fn check(&self, (revision, hash): Stamp) -> Result<()> {
        ensure!(
            revision < self.stored.revision || [self.stored.hash, self.first_hash].contains(&hash),
            "a worker with other settings under `devices`, `threshold` or `rates` has made these sums. Give all workers \
             the same ones, with `kafka.settings_revision` at {}",
            revision.saturating_add((revision == self.stored.revision).into()),
        );
        Ok(())
    }

    pub fn is_entry(key: &str) -> bool {
        key.split_once('/').is_some_and(|(slot, name)| slot.parse::<u32>().is_ok() && name == "settings")
    }

    /// Returns what the first commit of the `owned` partitions has to store.
    pub fn reconcile(&self, state: &State, owned: &[u32]) -> Result<Changes> {
        let mut kept = self.stored.clone();
        let mut migrated = None;
        for (_, bytes) in state.iter().filter(|(key, _)| Self::is_entry(key)) {
            let earlier: worker::Settings = flowseer_state::decode(bytes)?;
            let shown = |value: &str| value[..value.floor_char_boundary(MAX_SHOWN_BYTES)].to_owned();
            // A setting that only one side has cannot have changed. It is a new release's, or a stream that comes or goes.
            let differences: Vec<_> = (self.stored.values.iter())
                .filter_map(|(name, now)| {
                    Some((name, now, earlier.values.get(name).filter(|&before| before != now)?))
                })
                .map(|(name, now, before)| format!("`{name}` was {} and is {}", shown(before), shown(now)))
                .chain(self.streams_changed_since_version_1(&earlier))
                .collect();
            ensure!(
                differences.is_empty() || self.stored.revision > earlier.revision,
                "was written under other settings: {}. Set them back, or start afresh with another `kafka.prefix`, or \
                 set `kafka.settings_revision` to {} to keep the history and apply the new settings from now on",
                differences.join("; "),
                earlier.revision.saturating_add(1),
            );
            kept.revision = kept.revision.max(earlier.revision);
            migrated = migrated.or((!differences.is_empty()).then_some(differences));
        }
        if let Some(differences) = migrated {
            warn!("the history is kept, and from now on {}", differences.join("; "));
        }
        let mut changes = Changes::default();
        owned.iter().try_for_each(|partition| changes.put(format!("{partition}/settings"), &kept))?;
        Ok(changes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_setting_changes_the_hash_only_away_from_its_default() {
        let first = Settings::default().meanings();
        let with = |value: &str| {
            first.clone().into_iter().chain([("devices.new".to_owned(), value.to_owned())]).collect()
        };
        let hash = |values, defaults| hash(&values, &defaults, FIRST_STREAMS);
        assert_eq!(hash(with("off"), with("off")), hash(first.clone(), first.clone()));
        assert_ne!(hash(with("on"), with("off")), hash(first.clone(), first.clone()));
    }
}
