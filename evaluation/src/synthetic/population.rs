//! The devices: what kind each is, when it is awake, and what its flows look like.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use flowseer_schemas::{Hour, Second};
use rand::Rng;
use rand::distr::weighted::WeightedIndex;
use rand::seq::IndexedRandom;
use rand_distr::{Distribution, StandardNormal};

use super::arrivals::daily_wave;
use super::router::Link;
use flowseer_decoding::{Address, Flow};

const FIRST_IPV4_DEVICE: u32 = 0x0a00_0001;
const FIRST_IPV6_DEVICE: u128 = 0xfd00 << 112 | 1;
/// Peers come from the ranges that are set aside for benchmarks and documentation.
const FIRST_IPV4_PEER: u32 = 0xc612_0000;
const FIRST_IPV6_PEER: u128 = 0x2001_0db8 << 96;
const MEAN_STAY_HOURS: f64 = 240.0;
const MEAN_ABSENCE_HOURS: f64 = 80.0;

#[derive(Clone, Copy)]
enum Habit {
    /// Awake around the clock.
    Server,
    /// Awake for a shift on weekdays.
    Workstation { arrives: i64 },
    /// Awake by chance, mostly in the evening and at weekends.
    Personal,
    /// Sends one flow at fixed times, and nothing else.
    Reporter { period: i64, phase: i64 },
}

struct Host {
    address: Address,
    router: usize,
    habit: Habit,
    weight: f64,
    median_bytes: f64,
    present: bool,
    awake: bool,
}

pub struct Population {
    hosts: Vec<Host>,
    hour: Option<Hour>,
    chooser: Option<WeightedIndex<f64>>,
    reports: BTreeMap<Second, Vec<usize>>,
}

fn log_normal(median: f64, sigma: f64, rng: &mut impl Rng) -> f64 {
    let normal: f64 = StandardNormal.sample(rng);
    median * (sigma * normal).exp()
}

fn is_weekend(hour: Hour) -> bool {
    // The epoch was a Thursday.
    (hour.0.div_euclid(24) + 3).rem_euclid(7) >= 5
}

impl Population {
    /// `carries_ipv6` has an entry for each router.
    pub fn new(devices: usize, carries_ipv6: &[bool], rng: &mut impl Rng) -> Self {
        let host = |index: usize| {
            let router = index % carries_ipv6.len();
            let address = if carries_ipv6[router] && rng.random_bool(0.15) {
                IpAddr::from(Ipv6Addr::from_bits(FIRST_IPV6_DEVICE + index as u128)).into()
            } else {
                Address::v4(FIRST_IPV4_DEVICE + index as u32)
            };
            let habit = match index % 10 {
                0 => Habit::Server,
                1..=3 => Habit::Workstation { arrives: rng.random_range(7..=10) },
                4..=6 => Habit::Personal,
                _ => {
                    let period = [300, 900, 3_600, 7_200, 10_800, 21_600, 86_400]
                        .choose(rng)
                        .copied()
                        .unwrap_or(3_600);
                    Habit::Reporter { period, phase: rng.random_range(0..period) }
                }
            };
            let median_bytes = match habit {
                Habit::Reporter { period: 86_400, .. } => log_normal(2e9, 1.0, rng),
                Habit::Reporter { .. } => log_normal(800.0, 1.0, rng),
                _ => log_normal(4e3, 1.3, rng),
            };
            let present = matches!(habit, Habit::Server) || rng.random_bool(0.75);
            Host {
                address,
                router,
                habit,
                weight: log_normal(1.0, 1.0, rng),
                median_bytes,
                present,
                awake: false,
            }
        };
        Self { hosts: (0..devices).map(host).collect(), hour: None, chooser: None, reports: BTreeMap::new() }
    }

    /// Decides, once an hour, who comes, goes, wakes and sleeps.
    pub fn enter(&mut self, hour: Hour, rng: &mut impl Rng) {
        if self.hour.replace(hour) == Some(hour) {
            return;
        }
        let of_day = hour.0.rem_euclid(24);
        let weekend = is_weekend(hour);
        self.reports.clear();
        for (index, host) in self.hosts.iter_mut().enumerate() {
            let mean_hours = if host.present { MEAN_STAY_HOURS } else { MEAN_ABSENCE_HOURS };
            host.present ^= !matches!(host.habit, Habit::Server) && rng.random_bool(1.0 / mean_hours);
            let chance = match host.habit {
                _ if !host.present => 0.0,
                Habit::Server => 1.0,
                Habit::Workstation { arrives } if !weekend && (arrives..arrives + 9).contains(&of_day) => {
                    0.95
                }
                Habit::Workstation { .. } => 0.02,
                Habit::Personal => {
                    let leisure = daily_wave(of_day as f64, 19.0) * if weekend { 0.45 } else { 0.3 };
                    leisure + if host.awake { 0.5 } else { 0.0 }
                }
                Habit::Reporter { period, phase } => {
                    let first = hour.first_second() + (phase - hour.first_second().0).rem_euclid(period);
                    for due in (first.0..(hour + 1).first_second().0).step_by(period as usize) {
                        self.reports.entry(Second(due)).or_default().push(index);
                    }
                    0.0
                }
            };
            host.awake = rng.random_bool(chance);
        }
        self.chooser =
            WeightedIndex::new(self.hosts.iter().map(|host| if host.awake { host.weight } else { 0.0 })).ok();
    }

    /// The network's activity, about 1 on average over a week.
    pub fn load(&self, second: Second) -> f64 {
        let wave = daily_wave(second.0.rem_euclid(86_400) as f64 / 3_600.0, 14.0);
        0.3 + wave * if is_weekend(second.hour()) { 0.75 } else { 1.65 }
    }

    /// Starts `count` flows of waking devices and the reports that are due, each at its router.
    pub fn start_flows(
        &mut self,
        second: Second,
        count: u64,
        rng: &mut impl Rng,
        mut start: impl FnMut(usize, Flow),
    ) {
        let mut hosts = self.reports.remove(&second).unwrap_or_default();
        if let Some(chooser) = &self.chooser {
            hosts.extend((0..count).map(|_| chooser.sample(rng)));
        }
        for host in hosts.into_iter().map(|index| &self.hosts[index]) {
            start(host.router, host.flow(second, rng));
        }
    }
}

impl Host {
    fn flow(&self, second: Second, rng: &mut impl Rng) -> Flow {
        let is_report = matches!(self.habit, Habit::Reporter { .. });
        let bytes = log_normal(self.median_bytes, if is_report { 0.2 } else { 2.2 }, rng).clamp(40.0, 4e9);
        // Nearly all flows are over at once; large ones take their time, and a few stay open for hours.
        let seconds = if rng.random_bool(0.003) {
            log_normal(1_200.0, 1.0, rng)
        } else {
            bytes / log_normal(2e6, 0.7, rng)
        };
        let start = second.start() + rng.random_range(0..20);
        let peer = match rng.random_range(0..1 << 17) {
            host if self.address.is_v4() => Address::v4(FIRST_IPV4_PEER + host),
            host => Address::from((FIRST_IPV6_PEER + u128::from(host)).to_be_bytes()),
        };
        let service = match rng.random_range(0..100) {
            _ if is_report => 1883,
            ..55 => 443,
            55..65 => 80,
            65..90 => 53,
            _ => 22,
        };
        let mut ends = [(self.address, rng.random_range(32_768..61_000)), (peer, service)];
        if matches!(self.habit, Habit::Server) {
            (ends[0].1, ends[1].1) = (ends[1].1, ends[0].1);
        }
        let own_link = match self.habit {
            Habit::Server => Link::Servers,
            Habit::Workstation { .. } => Link::Offices,
            Habit::Personal => Link::Homes,
            Habit::Reporter { .. } => Link::Machines,
        };
        let mut links = [own_link, Link::Uplink];
        if !is_report && rng.random_bool(0.6) {
            links.reverse();
            ends.reverse();
        }
        let [(src_addr, src_port), (dst_addr, dst_port)] =
            ends.map(|(address, port)| (Some(address), Some(port)));
        Flow {
            start: Some(start),
            end: Some(start + (seconds.min(20_000.0) * 1e3) as i64),
            src_addr,
            dst_addr,
            src_port,
            dst_port,
            protocol: Some(if service == 53 { 17 } else { 6 }),
            bytes: Some(bytes as u64),
            in_if: Some(links[0] as u32),
            out_if: Some(links[1] as u32),
            ..Flow::default()
        }
    }
}
