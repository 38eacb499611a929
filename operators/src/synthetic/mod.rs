//! Seeded synthetic traffic, as the datagrams that a network's routers would export.
//!
//! [`population`] decides who is awake in each hour, [`arrivals`] how many flows start in each second,
//! and [`router`] holds those flows until their timeouts and flushes.

mod arrivals;
mod population;
mod router;
pub mod wire;

use std::net::{IpAddr, Ipv4Addr};

use flowseer_schemas::{Millis, Second};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use self::arrivals::Arrivals;
use self::population::Population;
use self::router::Router;
use self::wire::Protocol;
use crate::Result;
use crate::settings::within;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub start: Second,
    pub devices: usize,
    /// Roughly the mean over a week.
    pub flows_per_second: f64,
    /// One exporter for each entry, flushing every so many seconds. They speak v9, IPFIX and v5 in turn.
    pub flush_seconds: Vec<u32>,
    pub active_timeout_seconds: u32,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            seed: 1,
            start: Second(1_704_067_200),
            devices: 200,
            flows_per_second: 10.0,
            flush_seconds: vec![1, 1, 5],
            active_timeout_seconds: 1_800,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Export {
    pub exporter: IpAddr,
    pub received: Millis,
    pub payload: Vec<u8>,
}

/// Endless: each item is one second's datagrams, in order of time.
pub struct Generator {
    rng: ChaCha8Rng,
    now: Second,
    population: Population,
    arrivals: Arrivals,
    routers: Vec<Router>,
}

impl Generator {
    pub fn new(scenario: &Scenario) -> Result<Self> {
        within("--devices", scenario.devices, 1..=10_000_000, "")?;
        within("--flows-per-second", scenario.flows_per_second, 0.0..=1e7, "")?;
        within("--flush-seconds", scenario.flush_seconds.len(), 1..=250, " exporters")?;
        scenario
            .flush_seconds
            .iter()
            .try_for_each(|&period| within("--flush-seconds", period, 1..=3_600, ""))?;
        within("--active-timeout", scenario.active_timeout_seconds, 1..=86_400, " s")?;
        within("--start", scenario.start, Second(0)..=Second(u32::MAX.into()), "")?;

        let mut rng = ChaCha8Rng::seed_from_u64(scenario.seed);
        let protocols = [Protocol::V9, Protocol::Ipfix, Protocol::V5].into_iter().cycle();
        let routers: Vec<_> = (1..)
            .zip(protocols.zip(&scenario.flush_seconds))
            .map(|(host, (protocol, &flush))| {
                Router::new(Ipv4Addr::new(192, 0, 2, host).into(), protocol, flush, scenario, &mut rng)
            })
            .collect();
        let carries_ipv6: Vec<_> = routers.iter().map(Router::carries_ipv6).collect();
        let population = Population::new(scenario.devices, &carries_ipv6, &mut rng);
        let arrivals = Arrivals::new(scenario.flows_per_second, &mut rng);
        Ok(Self { rng, now: scenario.start, population, arrivals, routers })
    }
}

impl Iterator for Generator {
    type Item = (Second, Vec<Export>);

    fn next(&mut self) -> Option<Self::Item> {
        let Self { rng, now, population, arrivals, routers } = self;
        let second = std::mem::replace(now, *now + 1);
        population.enter(second.hour(), rng);
        let started = arrivals.count(second, population.load(second), rng);
        population.start_flows(second, started, rng, |router, flow| routers[router].observe(flow));
        let mut exports: Vec<_> = routers.iter_mut().flat_map(|router| router.flush(second)).collect();
        exports.sort_by_key(|export| export.received);
        Some((second, exports))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::flow::{Flow, FlowColumns};
    use crate::netflow::{Datagram, Decoder};

    fn exports(scenario: &Scenario, seconds: usize) -> Vec<Export> {
        Generator::new(scenario).unwrap().take(seconds).flat_map(|(_, exports)| exports).collect()
    }

    #[test]
    fn the_seed_decides_everything() {
        let scenario = Scenario::default();
        assert_eq!(exports(&scenario, 120), exports(&scenario, 120));
        assert_ne!(exports(&scenario, 120), exports(&Scenario { seed: 2, ..scenario }, 120));
    }

    #[test]
    fn a_week_has_rhythms_churn_heavy_tails_and_timeouts() {
        let scenario =
            Scenario { flows_per_second: 0.5, flush_seconds: vec![30, 30, 30], ..Scenario::default() };
        let (mut decoder, mut columns) = (Decoder::default(), FlowColumns::default());
        for Export { exporter, received, payload } in exports(&scenario, 7 * 86_400) {
            assert_eq!(received.second().0 % 30, 0);
            decoder
                .decode(Datagram { exporter: exporter.into(), received, payload: &payload }, &mut columns)
                .unwrap();
        }
        let flows: Vec<Flow> = columns.iter().collect();
        // The default scenario starts on a Monday at midnight.
        let during = |hours: std::ops::Range<i64>| {
            flows.iter().filter(move |flow| hours.contains(&(flow.start.hour() - scenario.start.hour())))
        };
        assert!(during(34..40).count() > 2 * during(24..30).count(), "days are busier than nights");
        assert!(
            during(24..72).count() > during(120..168).count() * 5 / 4,
            "weekdays are busier than weekends"
        );

        let devices =
            |hours| during(hours).map(|flow| flow.src_addr.min(flow.dst_addr)).collect::<BTreeSet<_>>();
        let (monday, friday) = (devices(0..24), devices(96..120));
        assert!(monday.difference(&friday).count() > 5 && friday.difference(&monday).count() > 5);

        let mut bytes: Vec<u64> = flows.iter().filter_map(|flow| flow.bytes).collect();
        bytes.sort_unstable();
        assert!(bytes[bytes.len() * 99 / 100..].iter().sum::<u64>() > bytes.iter().sum::<u64>() / 2);
        assert_eq!(flows.iter().map(|flow| flow.end - flow.start).max(), Some(1_800_000));
    }
}
