//! The settings that stored state was made under. Others are refused, until the operator says that they are meant.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use flowseer_operators::settings::Settings;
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

#[derive(Clone)]
pub struct StoredSettings(worker::Settings);

/// Settings that a later release adds count only away from their default, which keeps the behaviour from before them.
/// So an upgrade with unchanged settings leaves the hash as it was, and sums in flight stay valid.
fn hash(values: &BTreeMap<String, String>, defaults: &BTreeMap<String, String>) -> u64 {
    let mut text = String::new();
    for (name, value) in values {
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
        Self(worker::Settings { revision, hash: hash(&values, &Settings::default().meanings()), values })
    }

    /// What `aggregate` puts on its sums.
    pub fn stamp(&self) -> Stamp {
        (self.0.revision, self.0.hash)
    }

    /// Refuses sums that were made under other settings, unless those are of an earlier revision.
    pub fn check(&self, (revision, hash): Stamp) -> Result<()> {
        ensure!(
            revision < self.0.revision || hash == self.0.hash,
            "a worker with other settings under `devices`, `threshold` or `rates` has made these sums. Give all workers \
             the same ones, with `kafka.settings_revision` at {}",
            revision.saturating_add((revision == self.0.revision).into()),
        );
        Ok(())
    }

    pub fn is_entry(key: &str) -> bool {
        key.split_once('/').is_some_and(|(slot, name)| slot.parse::<u32>().is_ok() && name == "settings")
    }

    /// Returns what the first commit of the `owned` partitions has to store.
    pub fn reconcile(&self, state: &State, owned: &[u32]) -> Result<Changes> {
        let mut kept = self.0.clone();
        let mut migrated = None;
        for (_, bytes) in state.iter().filter(|(key, _)| Self::is_entry(key)) {
            let earlier: worker::Settings = flowseer_state::decode(bytes)?;
            let shown = |value: &str| value[..value.floor_char_boundary(MAX_SHOWN_BYTES)].to_owned();
            // A setting that only one release has cannot have changed.
            let differences: Vec<_> = (self.0.values.iter())
                .filter_map(|(name, now)| {
                    Some((name, now, earlier.values.get(name).filter(|&before| before != now)?))
                })
                .map(|(name, now, before)| format!("`{name}` was {} and is {}", shown(before), shown(now)))
                .collect();
            ensure!(
                differences.is_empty() || self.0.revision > earlier.revision,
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
        assert_eq!(hash(&with("off"), &with("off")), hash(&first, &first));
        assert_ne!(hash(&with("on"), &with("off")), hash(&first, &first));
    }
}
