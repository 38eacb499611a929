//! The exporters that fall silent when one of several collectors dies.
//!
//! A datagram does not name its collector. So an exporter is taken to have been the dead one's if it was heard shortly
//! before the death, and not for some time after.

use std::collections::BTreeMap;

use flowseer_schemas::{Address, Hour, Millis, Second};
use flowseer_state::aggregate::Missing;
use flowseer_state::sums::Outage;

const HEARD_BEFORE_MILLIS: i64 = 120 * Second::MILLIS;
/// A shorter silence may be the exporter's own, since some flush only once a minute.
const MIN_SECONDS: i64 = 90;
/// By then its devices are no longer tracked.
const MAX_SECONDS: i64 = 168 * Hour::SECONDS;
const MAX_EXPORTERS: usize = 4_096;

pub struct Outages<'a>(pub &'a mut BTreeMap<Address, Missing>);

fn tell(exporter: Address, missing: &mut Missing, until: Second, told: &mut Vec<Outage>) {
    if until - missing.since >= MIN_SECONDS && until > missing.told_until {
        told.push(Outage { exporter, start: std::mem::replace(&mut missing.told_until, until), end: until });
    }
}

impl Outages<'_> {
    /// `heard` has when each of the exporters' domains was last heard.
    pub fn collector_died(self, time: Millis, heard: impl Iterator<Item = (Address, Millis)>) {
        let mut last_heard = BTreeMap::new();
        heard.for_each(|(exporter, at)| {
            _ = last_heard.entry(exporter).and_modify(|last| *last = at.max(*last)).or_insert(at)
        });
        // Its last datagrams may be newer than its last heartbeat.
        let around = time - HEARD_BEFORE_MILLIS..=time + Second::MILLIS;
        for (exporter, _) in last_heard.into_iter().filter(|(_, last)| around.contains(last)) {
            if self.0.len() < MAX_EXPORTERS {
                self.0.entry(exporter).or_insert(Missing { since: time.second(), told_until: time.second() });
            }
        }
    }

    #[inline]
    pub fn hear(self, exporter: Address, now: Second, told: &mut Vec<Outage>) {
        if let Some(mut missing) = self.0.remove(&exporter) {
            tell(exporter, &mut missing, now, told);
        }
    }

    /// Call it about once a minute.
    pub fn tell(self, now: Second, told: &mut Vec<Outage>) {
        self.0.retain(|&exporter, missing| {
            tell(exporter, missing, now.min(missing.since + MAX_SECONDS), told);
            now - missing.since < MAX_SECONDS
        });
    }
}
