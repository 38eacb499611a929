//! Data sets that came before their template. Each is kept as a datagram of its own.

use std::ops::RangeInclusive;

use flowseer_schemas::Millis;
use flowseer_schemas::stored::{self, Changes, State, Tracked};
use serde::{Deserialize, Serialize};

use crate::datagram::quota::Quota;
use crate::datagram::{Abandoned, Decoded, DomainId, Protocol};
use crate::{Address, Fault};

const BYTES: Quota = Quota::new(
    32 << 20,
    "bytes of an exporter that wait for a template",
    256 << 20,
    "bytes of all exporters that wait for a template",
);
const OVERHEAD_BYTES: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub domain: DomainId,
    pub template: u16,
    serial: u64,
}

#[derive(Serialize, Deserialize)]
pub struct HeldSet {
    pub received: Millis,
    pub payload: Vec<u8>,
}

impl HeldSet {
    fn weight(&self) -> usize {
        self.payload.len() + OVERHEAD_BYTES
    }

    pub fn abandon(self, exporter: Address, fault: Fault, out: &mut Decoded) {
        out.abandoned.push(Abandoned { exporter, received: self.received, payload: self.payload, fault });
    }
}

pub struct Held {
    sets: Tracked<Place, HeldSet>,
    quota: Quota,
}

impl Default for Held {
    fn default() -> Self {
        Self { sets: Tracked::default(), quota: BYTES }
    }
}

fn places(domain: DomainId, template: u16) -> RangeInclusive<Place> {
    Place { domain, template, serial: 0 }..=Place { domain, template, serial: u64::MAX }
}

impl Held {
    pub fn is_empty(&self) -> bool {
        self.sets.is_empty()
    }

    pub fn hold(&mut self, domain: DomainId, template: u16, set: HeldSet, out: &mut Decoded) {
        if let Err(fault) = self.quota.take(domain.exporter, set.weight()) {
            return set.abandon(domain.exporter, fault, out);
        }
        let serial =
            self.sets.range(places(domain, template)).next_back().map_or(0, |(last, _)| last.serial + 1);
        self.sets.insert(Place { domain, template, serial }, set);
        if serial == 0 {
            out.holding_changed.push(domain.exporter);
        }
    }

    /// The oldest set that waits for this template, and when it came.
    pub fn first(&self, domain: DomainId, template: u16) -> Option<(Millis, Place)> {
        self.sets.range(places(domain, template)).next().map(|(&place, set)| (set.received, place))
    }

    pub fn take(&mut self, place: Place, out: &mut Decoded) -> Option<HeldSet> {
        let set = self.sets.remove(&place)?;
        self.quota.give_back(place.domain.exporter, set.weight());
        if self.first(place.domain, place.template).is_none() {
            out.holding_changed.push(place.domain.exporter);
        }
        Some(set)
    }

    /// Each template that data waits for, from `exporter` on.
    pub fn awaited(&self, exporter: Address) -> impl Iterator<Item = (DomainId, u16)> + '_ {
        use std::ops::Bound::{Excluded, Unbounded};
        let after = |(domain, template)| {
            let (next, _) = self.sets.range((Excluded(*places(domain, template).end()), Unbounded)).next()?;
            Some((next.domain, next.template))
        };
        let start = (DomainId { exporter, protocol: Protocol::V5, number: 0 }, 0);
        std::iter::successors(after(start), move |&last| after(last))
    }

    pub fn save(&mut self, prefix: &str, changes: &mut Changes) -> stored::Result<()> {
        self.sets.save(prefix, changes)
    }

    pub fn restore(state: &State, prefix: &str) -> stored::Result<Self> {
        let sets: Tracked<Place, HeldSet> = Tracked::restore(state, prefix)?;
        let quota = BYTES.with_usage(sets.iter().map(|(place, set)| (place.domain.exporter, set.weight())));
        Ok(Self { sets, quota })
    }
}
