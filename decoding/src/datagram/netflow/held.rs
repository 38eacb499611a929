//! Data sets that came before their template, or before their sampling rate. Each is kept as a datagram of its own.

use std::ops::RangeInclusive;

use flowseer_schemas::Millis;
use flowseer_state::decoder::{HeldKey, HeldSet};
use flowseer_state::{Changes, Journal, State};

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

fn weight(set: &HeldSet) -> usize {
    set.payload.len() + 4 * set.unscaled.len() + OVERHEAD_BYTES
}

pub fn abandon(
    HeldSet { received, payload, .. }: HeldSet,
    exporter: Address,
    fault: Fault,
    out: &mut Decoded,
) {
    out.abandoned.push(Abandoned { exporter, received, payload, fault });
}

pub struct Held {
    sets: Journal<HeldKey, HeldSet>,
    quota: Quota,
}

impl Default for Held {
    fn default() -> Self {
        Self { sets: Journal::default(), quota: BYTES }
    }
}

fn places(domain: DomainId, template: u16) -> RangeInclusive<HeldKey> {
    HeldKey { domain, template, serial: 0 }..=HeldKey { domain, template, serial: u64::MAX }
}

impl Held {
    pub fn is_empty(&self) -> bool {
        self.sets.is_empty()
    }

    pub fn hold(&mut self, domain: DomainId, template: u16, set: HeldSet, out: &mut Decoded) {
        if let Err(fault) = self.quota.take(domain.exporter, weight(&set)) {
            return abandon(set, domain.exporter, fault, out);
        }
        let serial =
            self.sets.range(places(domain, template)).next_back().map_or(0, |(last, _)| last.serial + 1);
        self.sets.insert(HeldKey { domain, template, serial }, set);
        if serial == 0 {
            out.holding_changed.push(domain.exporter);
        }
    }

    /// The oldest set that waits for this template, and when it came.
    pub fn first(&self, domain: DomainId, template: u16) -> Option<(Millis, HeldKey)> {
        self.sets.range(places(domain, template)).next().map(|(&place, set)| (set.received, place))
    }

    /// The sets of one domain, by template and then by age.
    pub fn of_domain(&self, domain: DomainId) -> impl Iterator<Item = (&HeldKey, &HeldSet)> {
        self.sets.range(*places(domain, 0).start()..=*places(domain, u16::MAX).end())
    }

    /// Drops the sets that `unwanted` picks.
    pub fn discard(&mut self, unwanted: impl Fn(&HeldKey, &HeldSet) -> bool) {
        for (place, set) in self.sets.extract(unwanted) {
            self.quota.give_back(place.domain.exporter, weight(&set));
        }
    }

    pub fn take(&mut self, place: HeldKey, out: &mut Decoded) -> Option<HeldSet> {
        let set = self.sets.remove(&place)?;
        self.quota.give_back(place.domain.exporter, weight(&set));
        if self.first(place.domain, place.template).is_none() {
            out.holding_changed.push(place.domain.exporter);
        }
        Some(set)
    }

    /// Copies what waits for a domain's templates in another partition.
    pub fn inherit(&mut self, domain: DomainId, other: &Self) {
        for (key, set) in other.of_domain(domain) {
            self.hold(domain, key.template, set.clone(), &mut Decoded::default());
        }
    }

    /// Each template that data waits for, from `exporter` on.
    pub fn awaited(&self, exporter: Address) -> impl Iterator<Item = (DomainId, u16)> + '_ {
        use std::ops::Bound::{Excluded, Unbounded};
        let after = |(domain, template)| {
            let (next, _) = self.sets.range((Excluded(*places(domain, template).end()), Unbounded)).next()?;
            Some((next.domain, next.template))
        };
        let start = (DomainId { exporter, protocol: Protocol::V5, number: 0, process: 0 }, 0);
        std::iter::successors(after(start), move |&last| after(last))
    }

    pub fn save(&mut self, prefix: &str, changes: &mut Changes) -> flowseer_state::Result<()> {
        self.sets.save(prefix, changes, HeldSet::clone)
    }

    pub fn restore(state: &State, prefix: &str) -> flowseer_state::Result<Self> {
        let sets: Journal<HeldKey, HeldSet> = Journal::restore(state, prefix, HeldSet::from)?;
        let quota = BYTES.with_usage(sets.iter().map(|(place, set)| (place.domain.exporter, weight(set))));
        Ok(Self { sets, quota })
    }
}
