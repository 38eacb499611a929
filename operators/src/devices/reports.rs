//! What exporters have reported of each device for one hour. The order of adding does not matter.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use flowseer_decoding::Address;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::device::Device;
use crate::partial::Share;
use crate::sample::Sample;

/// Past this, the exporters with the highest addresses have only their devices' own keys.
const MAX_SAMPLED_EXPORTERS: usize = 4_096;

/// Of one device, in order of exporter. Most have one, which takes no allocation.
#[derive(Serialize, Deserialize)]
enum Shares {
    One([(Address, Share); 1]),
    Many(Vec<(Address, Share)>),
}

impl Shares {
    fn all(&self) -> &[(Address, Share)] {
        match self {
            Self::One(one) => one,
            Self::Many(many) => many,
        }
    }

    /// Returns whether the exporter is a new one.
    fn add(&mut self, exporter: Address, share: Share) -> bool {
        let place = self.all().binary_search_by_key(&exporter, |&(known, _)| known);
        match (&mut *self, place) {
            (Self::One([known]), Ok(_)) => known.1.merge(share),
            (Self::Many(many), Ok(place)) => many[place].1.merge(share),
            (Self::Many(many), Err(place)) => many.insert(place, (exporter, share)),
            (&mut Self::One([known]), Err(0)) => *self = Self::Many(vec![(exporter, share), known]),
            (&mut Self::One([known]), Err(_)) => *self = Self::Many(vec![known, (exporter, share)]),
        }
        place.is_err()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Reports {
    shares: HashMap<Device, Shares>,
    /// Pairs of device and exporter.
    len: usize,
    pub samples: BTreeMap<Address, Sample<Device>>,
}

impl Reports {
    pub fn add(&mut self, exporter: Address, shares: impl IntoIterator<Item = (Device, Share)>) {
        let mut highest_sampled = u64::MAX;
        for (device, share) in shares {
            if share.lowest_key <= highest_sampled {
                highest_sampled = self.sample(exporter, (share.lowest_key, device.clone()));
            }
            self.add_share(device, exporter, share);
        }
    }

    fn add_share(&mut self, device: Device, exporter: Address, share: Share) {
        self.len += match self.shares.entry(device) {
            Entry::Occupied(known) => known.into_mut().add(exporter, share).into(),
            Entry::Vacant(new) => new.insert(Shares::One([(exporter, share)])).all().len(),
        };
    }

    /// Returns the highest key that can still get in.
    fn sample(&mut self, exporter: Address, key: (u64, Device)) -> u64 {
        let sample = self.samples.entry(exporter).or_default();
        sample.offer(key);
        let highest = sample.highest();
        if self.samples.len() > MAX_SAMPLED_EXPORTERS {
            self.samples.pop_last();
        }
        highest
    }

    pub fn merge(&mut self, other: Self) {
        if self.samples.is_empty() {
            *self = other;
            return;
        }
        for (device, shares) in other.shares {
            shares
                .all()
                .iter()
                .for_each(|&(exporter, share)| self.add_share(device.clone(), exporter, share));
        }
        for (exporter, sample) in other.samples {
            sample.keys().for_each(|key| _ = self.sample(exporter, key.clone()));
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether any device has been reported by more than one exporter.
    pub fn has_overlap(&self) -> bool {
        self.len > self.shares.len()
    }

    pub fn of(&self, device: &Device) -> &[(Address, Share)] {
        self.shares.get(device).map_or(&[], Shares::all)
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = (&Device, &[(Address, Share)])> {
        self.shares.iter().map(|(device, shares)| (device, shares.all()))
    }

    pub fn forget(&mut self, device: &Device) {
        self.len -= self.shares.remove(device).map_or(0, |shares| shares.all().len());
    }
}
