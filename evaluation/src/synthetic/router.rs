//! A router's flow cache: it cuts long flows at the active timeout, and exports what is due at each flush.

use std::collections::BTreeMap;
use std::net::IpAddr;

use flowseer_schemas::Second;
use rand::Rng;

use super::wire::{Encoder, Protocol};
use super::{Export, Scenario};
use flowseer_decoding::Flow;

const INACTIVE_TIMEOUT_SECONDS: i64 = 15;
const NAMES_INTERVAL_SECONDS: i64 = 1_800;

/// Each router has an uplink, and a link for each kind of device. So its links differ as real ones do: one is busy in
/// office hours, one in the evening, one around the clock, and one is idle but for its nightly backups.
#[derive(Clone, Copy)]
pub enum Link {
    Uplink = 1,
    Servers,
    Offices,
    Homes,
    Machines,
}

const LINK_NAMES: [(Link, &str); 5] = [
    (Link::Uplink, "uplink"),
    (Link::Servers, "servers"),
    (Link::Offices, "offices"),
    (Link::Homes, "homes"),
    (Link::Machines, "machines"),
];

pub struct Router {
    address: IpAddr,
    encoder: Encoder,
    flush_seconds: i64,
    active_timeout_millis: i64,
    /// How far into the second its datagrams arrive.
    delay_millis: i64,
    due: BTreeMap<Second, Vec<Flow>>,
    names_sent: Option<Second>,
}

impl Router {
    pub fn new(
        address: IpAddr,
        protocol: Protocol,
        flush_seconds: u32,
        scenario: &Scenario,
        rng: &mut impl Rng,
    ) -> Self {
        let boot = scenario.start.start() - i64::from(rng.random::<u32>());
        Self {
            address,
            encoder: Encoder::new(protocol, boot),
            flush_seconds: flush_seconds.into(),
            active_timeout_millis: i64::from(scenario.active_timeout_seconds) * Second::MILLIS,
            delay_millis: rng.random_range(0..Second::MILLIS),
            due: BTreeMap::new(),
            names_sent: None,
        }
    }

    pub fn carries_ipv6(&self) -> bool {
        self.encoder.protocol != Protocol::V5
    }

    pub fn observe(&mut self, mut flow: Flow) {
        let mut start = flow.start.unwrap_or_default();
        let end = flow.end.unwrap_or_default();
        while end - start > self.active_timeout_millis {
            let bytes = flow.bytes.unwrap_or(0);
            let cut = start + self.active_timeout_millis;
            let so_far = bytes * self.active_timeout_millis as u64 / (end - start) as u64;
            self.hold(cut.second() + 1, Flow { end: Some(cut), bytes: Some(so_far), ..flow });
            (flow, start) = (Flow { start: Some(cut), bytes: Some(bytes - so_far), ..flow }, cut);
        }
        self.hold(end.second() + INACTIVE_TIMEOUT_SECONDS, flow);
    }

    fn hold(&mut self, expires: Second, flow: Flow) {
        let flush = expires + (-expires.0).rem_euclid(self.flush_seconds);
        self.due
            .entry(flush)
            .or_default()
            .push(Flow { packets: flow.bytes.map(|bytes| bytes / 1_000 + 1), ..flow });
    }

    pub fn flush(&mut self, second: Second) -> Vec<Export> {
        let flows = self.due.remove(&second).unwrap_or_default();
        let exporter = self.address;
        let received = second.start() + self.delay_millis;
        let mut payloads = self.encoder.encode(second, &flows);
        if !flows.is_empty() && self.names_sent.is_none_or(|sent| second - sent >= NAMES_INTERVAL_SECONDS) {
            payloads.extend(
                self.encoder.interface_names(second, &LINK_NAMES.map(|(link, name)| (link as u32, name))),
            );
            self.names_sent = Some(second);
        }
        payloads.into_iter().map(|payload| Export { exporter, received, payload }).collect()
    }
}
