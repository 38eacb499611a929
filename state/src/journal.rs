//! A map that is stored as a snapshot and the changes since.
//!
//! An entry for each key would leave a tombstone for each flow that ever had a running total, and Kafka keeps those
//! for a week. A journal reuses a bounded set of names.

use std::collections::BTreeMap;
use std::ops::Deref;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Changes, Result, State, Stored, all};

const MAX_SEGMENTS: usize = 4_096;

/// What one save has changed. The first segment is the snapshot.
#[derive(Serialize, Deserialize)]
struct Segment<K, S>(Vec<(K, Option<S>)>);

impl<K: Serialize + DeserializeOwned, S: Stored> Stored for Segment<K, S> {
    const VERSION: u8 = S::VERSION;
}

pub struct Journal<K, V> {
    entries: BTreeMap<K, V>,
    /// With whether the store has the key. One that came and went unsaved leaves no trace.
    changed: BTreeMap<K, bool>,
    segments: usize,
    /// Changes in all the stored segments.
    written: usize,
}

impl<K, V> Default for Journal<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), changed: BTreeMap::new(), segments: 0, written: 0 }
    }
}

impl<K, V> Deref for Journal<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl<K: Ord + Copy + Serialize + DeserializeOwned, V> Journal<K, V> {
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let value = self.entries.get_mut(key)?;
        self.changed.entry(*key).or_insert(true);
        Some(value)
    }

    pub fn get_or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.changed.entry(key).or_insert_with(|| self.entries.contains_key(&key));
        self.entries.entry(key).or_default()
    }

    pub fn insert(&mut self, key: K, value: V) {
        let existed = self.entries.insert(key, value).is_some();
        self.changed.entry(key).or_insert(existed);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let value = self.entries.remove(key)?;
        if self.changed.remove(key) != Some(false) {
            self.changed.insert(*key, true);
        }
        Some(value)
    }

    /// Removes and returns the entries that `unwanted` picks.
    pub fn extract(&mut self, unwanted: impl Fn(&K, &V) -> bool) -> Vec<(K, V)> {
        let keys: Vec<K> =
            self.entries.iter().filter(|(key, value)| unwanted(key, value)).map(|(key, _)| *key).collect();
        keys.into_iter().filter_map(|key| Some((key, self.remove(&key)?))).collect()
    }

    /// Appends a segment, or starts over with a snapshot once most of what is stored has been overwritten.
    pub fn save<S: Stored>(
        &mut self,
        prefix: &str,
        changes: &mut Changes,
        stored: impl Fn(&V) -> S,
    ) -> Result<()> {
        let name = |segment: usize| format!("{prefix}{segment:04}");
        let mut keys = Vec::from_iter(std::mem::take(&mut self.changed).into_keys());
        if keys.is_empty() {
            return Ok(());
        }
        if self.written + keys.len() >= 2 * self.entries.len() || self.segments == MAX_SEGMENTS {
            (1..self.segments).for_each(|segment| changes.remove(name(segment)));
            keys = self.entries.keys().copied().collect();
            self.segments = 0;
            self.written = 0;
        }
        let segment =
            Segment(keys.into_iter().map(|key| (key, self.entries.get(&key).map(&stored))).collect());
        changes.put(name(self.segments), &segment)?;
        self.segments += 1;
        self.written += segment.0.len();
        Ok(())
    }

    pub fn restore<S: Stored>(state: &State, prefix: &str, value: impl Fn(S) -> V) -> Result<Self> {
        let mut journal = Self::default();
        for segment in all::<Segment<K, S>>(state, prefix) {
            journal.segments += 1;
            for (key, stored) in segment?.0 {
                journal.written += 1;
                match stored {
                    Some(stored) => journal.entries.insert(key, value(stored)),
                    None => journal.entries.remove(&key),
                };
            }
        }
        Ok(journal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::InputOffset;

    #[test]
    fn it_restores_to_the_same_map_and_uses_few_names_however_many_keys_pass() {
        let mut journal = Journal::<u32, i64>::default();
        let mut state = State::new();
        let mut names = std::collections::BTreeSet::new();
        for key in 0..1_000 {
            journal.insert(key, 1);
            *journal.get_or_default(key.saturating_sub(7)) += 1;
            journal.remove(&key.wrapping_sub(20));
            let mut changes = Changes::default();
            journal
                .save("map/", &mut changes, |&offset| InputOffset { topic: String::new(), offset })
                .unwrap();
            names.extend(changes.0.iter().map(|(name, _)| name.clone()));
            changes.apply_to(&mut state);
            let restored = Journal::restore(&state, "map/", |stored: InputOffset| stored.offset).unwrap();
            assert_eq!(*restored, *journal);
            if key % 3 == 0 {
                journal = restored;
            }
        }
        assert!((2..=40).contains(&names.len()), "{names:?}");
    }
}
