//! Seeded synthetic traffic, as the datagrams that a network's routers would export.
//!
//! [`population`] decides who is awake in each hour, [`arrivals`] how many flows start in each second,
//! and [`router`] holds those flows until their timeouts and flushes.

mod arrivals;
mod population;
mod router;
pub mod wire;

use std::net::{IpAddr, Ipv4Addr};

use flowseer_decoding::datagram::Datagram;
use flowseer_schemas::{Millis, Second};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use self::arrivals::Arrivals;
use self::population::Population;
use self::router::Router;
use self::wire::Protocol;
use flowseer_operators::Result;
use flowseer_operators::settings::within;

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

impl Export {
    pub fn datagram(&self) -> Datagram<'_> {
        let Self { exporter, received, payload } = self;
        Datagram { exporter: (*exporter).into(), received: *received, payload, delivery: Default::default() }
    }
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
    use flowseer_decoding::Flow;
    use flowseer_decoding::datagram::{Decoded, Decoder};
    use netflow_parser::variable_versions::field_value::FieldValue;
    use netflow_parser::variable_versions::{ipfix, v9};
    use netflow_parser::{NetflowPacket, NetflowParser};

    fn decode(exports: &[Export]) -> Vec<Flow> {
        let mut decoder = Decoder::default();
        let mut decoded = Decoded::default();
        for export in exports {
            decoder.decode(export.datagram(), &mut decoded).unwrap();
        }
        assert_eq!(decoded.sequence_gaps, []);
        decoded.flows.iter().collect()
    }

    #[test]
    fn an_independent_parser_reads_the_same_records_from_all_three_protocols() {
        // The generator's templates start with the two addresses, and have the bytes in sixth place.
        fn summary<Name>(fields: &[(Name, FieldValue)]) -> (IpAddr, IpAddr, u64) {
            let address = |index: usize| IpAddr::try_from(&fields[index].1).unwrap();
            (address(0), address(1), u64::try_from(&fields[5].1).unwrap())
        }
        let exports = exports(&Scenario::default(), 600);
        let mut parser = NetflowParser::default();
        let mut theirs = Vec::new();
        for packet in exports.iter().flat_map(|export| parser.parse_bytes(&export.payload).packets) {
            match packet {
                NetflowPacket::V5(packet) => {
                    theirs.extend(
                        packet
                            .flowsets
                            .iter()
                            .map(|flow| (flow.src_addr.into(), flow.dst_addr.into(), flow.d_octets.into())),
                    );
                }
                NetflowPacket::V9(packet) => packet.flowsets.iter().for_each(|set| {
                    if let v9::FlowSetBody::Data(data) = &set.body {
                        theirs.extend(data.fields.iter().map(|fields| summary(fields)));
                    }
                }),
                NetflowPacket::IPFix(packet) => packet.flowsets.iter().for_each(|set| {
                    if let ipfix::FlowSetBody::Data(data) = &set.body {
                        theirs.extend(data.fields.iter().map(|fields| summary(fields)));
                    }
                }),
                other => panic!("{other:?}"),
            }
        }
        let ours = decode(&exports).into_iter();
        let ours: Vec<_> = ours
            .map(|flow| (flow.src_addr.unwrap().ip(), flow.dst_addr.unwrap().ip(), flow.bytes.unwrap()))
            .collect();
        assert_eq!(
            exports.iter().map(|export| export.payload[1]).collect::<BTreeSet<_>>(),
            [5, 9, 10].into()
        );
        assert!(ours.len() > 1_000 && ours.iter().any(|flow| flow.0.is_ipv6()));
        assert_eq!(ours, theirs);
    }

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
        let exports = exports(&scenario, 7 * 86_400);
        assert!(exports.iter().all(|export| export.received.second().0 % 30 == 0));
        let flows = decode(&exports);
        // The default scenario starts on a Monday at midnight.
        let during = |hours: std::ops::Range<i64>| {
            flows
                .iter()
                .filter(move |flow| hours.contains(&(flow.start.unwrap().hour() - scenario.start.hour())))
        };
        assert!(during(34..40).count() > 2 * during(24..30).count(), "days are busier than nights");
        assert!(
            during(24..72).count() > during(120..168).count() * 5 / 4,
            "weekdays are busier than weekends"
        );

        let devices =
            |hours| during(hours).map(|flow| flow.src_addr.min(flow.dst_addr)).collect::<BTreeSet<_>>();
        let monday = devices(0..24);
        let friday = devices(96..120);
        assert!(monday.difference(&friday).count() > 5 && friday.difference(&monday).count() > 5);

        let mut bytes: Vec<u64> = flows.iter().filter_map(|flow| flow.bytes).collect();
        bytes.sort_unstable();
        assert!(bytes[bytes.len() * 99 / 100..].iter().sum::<u64>() > bytes.iter().sum::<u64>() / 2);
        assert_eq!(flows.iter().map(|flow| flow.end.unwrap() - flow.start.unwrap()).max(), Some(1_800_000));
    }
}
