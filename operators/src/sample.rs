//! An exporter's lowest flow keys in an hour. `aggregate` and the device lane keep them alike, which is what lets
//! the first leave out the keys that the second would drop.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

const KEYS: usize = 256;

/// Each key is with its device.
#[derive(Serialize, Deserialize)]
pub struct Sample<Device: Ord>(BTreeSet<(u64, Device)>);

impl<Device: Ord> Default for Sample<Device> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<Device: Ord> Sample<Device> {
    fn last_if_full(&self) -> Option<&(u64, Device)> {
        self.0.last().filter(|_| self.0.len() == KEYS)
    }

    /// Returns whether the key is new among the lowest.
    pub fn offer(&mut self, key: (u64, Device)) -> bool {
        let is_new = self.last_if_full().is_none_or(|last| key < *last) && self.0.insert(key);
        if self.0.len() > KEYS {
            self.0.pop_last();
        }
        is_new
    }

    /// No higher key can get in.
    pub fn highest(&self) -> u64 {
        self.last_if_full().map_or(u64::MAX, |&(key, _)| key)
    }

    /// Whether the exporter has had this key, if that is low enough to tell.
    pub fn tells(&self, key: &(u64, Device)) -> Option<bool> {
        self.last_if_full().is_none_or(|last| key <= last).then(|| self.0.contains(key))
    }

    pub fn keys(&self) -> impl Iterator<Item = &(u64, Device)> {
        self.0.iter()
    }
}
