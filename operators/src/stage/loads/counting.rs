//! Counts once what several points have reported for a window, by the same two passes as for devices.
//!
//! Five minutes may hold too few sampled flows to tell how two points overlap. The trailing hour then decides.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowseer_schemas::messages::Direction;
use flowseer_schemas::{Address, FiveMinutes};
use flowseer_state::devices::{MatchTable, PairTotals};
use flowseer_state::loads::{AGES, HeavyFlow, Subject, WindowReports};
use flowseer_state::sums::{DeviceBytes, Point, SampledFlow, Side};

use super::ledger::Ledger;
use crate::Result;
use crate::deduplicate::{Layout, Overlap, PointSamples, pool};
use crate::exporters::Rules;
use crate::groups::PrefixGroups;
use crate::history::directed;
use crate::settings::Settings;

/// With so many matches expected in a window, it speaks for itself, and a change of routing shows at once.
const ENOUGH_MATCHES: f64 = 64.0;

/// Points can see the same traffic of a subject only within one scope.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    /// Each site has its own address space.
    Site(Option<Arc<str>>),
    /// An exporter numbers its own interfaces. Its two sides are weighed against each other later.
    Side(Address, Side),
}

pub type Part = (Subject, Scope);
/// In order of part, each with its bytes out and in.
pub type Parts = Vec<(Part, [u64; 2])>;

/// The network, the groups of prefixes and the interfaces are each compared among themselves, so that adding a group
/// changes no other kind of load.
const KINDS: usize = 3;

fn kind(subject: &Subject) -> usize {
    match subject {
        Subject::Network => 0,
        Subject::Prefixes(_) => 1,
        Subject::Interface(_) => 2,
    }
}

/// One kind of subject in one window.
#[derive(Default)]
struct Comparison {
    points: Vec<Point>,
    /// In order of part.
    rows: Vec<(Part, u32, DeviceBytes)>,
    /// Empty if no part has been seen by two points.
    samples: PointSamples<Part>,
    /// The outcome of the first pass.
    pairs: MatchTable,
}

impl Comparison {
    fn overlap(&self) -> Overlap<'_, Part> {
        Overlap::new(&self.points, &self.rows, &self.samples)
    }
}

/// The findings of both passes over the trailing hour.
struct Evidence {
    pairs: MatchTable,
    overlaps: MatchTable,
}

/// A window's own findings where they are enough, and else those of the trailing hour.
fn best_of(own: MatchTable, trailing: &MatchTable) -> MatchTable {
    let mut best = trailing.clone();
    for (key, matches) in own {
        if matches.expected >= ENOUGH_MATCHES || !best.contains_key(&key) {
            best.insert(key, matches);
        }
    }
    best
}

pub struct Counting {
    rules: Rules,
    pub prefix_groups: PrefixGroups,
    /// Of the windows that have their samples. These follow from the ledger alone.
    comparisons: BTreeMap<FiveMinutes, [Comparison; KINDS]>,
}

impl Counting {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self {
            rules: Rules::new(&settings.exporters),
            prefix_groups: PrefixGroups::new(&settings.groups)?,
            comparisons: BTreeMap::new(),
        })
    }

    pub fn part(&mut self, subject: Subject, point: Point) -> Part {
        let scope = match subject {
            Subject::Interface(_) => Scope::Side(point.exporter, point.side),
            _ => Scope::Site(self.rules.of(point.exporter).site.clone()),
        };
        (subject, scope)
    }

    /// The subjects that a flow counts for, and which way.
    pub fn subjects(&self, flow: &HeavyFlow) -> Vec<(Subject, Direction)> {
        let network = match flow.are_devices {
            [false, true] => Some((Subject::Network, Direction::In)),
            [true, false] => Some((Subject::Network, Direction::Out)),
            _ => None,
        };
        let crossed = self.prefix_groups.crossed(flow.identity.src_addr, flow.identity.dst_addr);
        let prefixes = crossed.map(|(group, direction)| {
            (Subject::Prefixes(self.prefix_groups.names[group as usize].clone()), direction)
        });
        let interfaces = flow.interfaces.into_iter().zip(Direction::BOTH).filter(|&(number, _)| number != 0);
        let interfaces = interfaces.map(|(number, direction)| (Subject::Interface(number), direction));
        network.into_iter().chain(prefixes).chain(interfaces).collect()
    }

    fn compare(&mut self, reports: &WindowReports) -> [Comparison; KINDS] {
        let mut kinds: [Comparison; KINDS] = Default::default();
        for (place, (&point, loads)) in (0..).zip(reports) {
            for (subject, &bytes) in &loads.rows {
                kinds[kind(subject)].rows.push((self.part(subject.clone(), point), place, bytes));
            }
        }
        let is_shared = kinds.each_mut().map(|Comparison { points, rows, .. }| {
            points.extend(reports.keys());
            rows.sort_by(|a, b| a.0.cmp(&b.0));
            rows.windows(2).any(|pair| pair[0].0 == pair[1].0)
        });
        for (&point, loads) in reports.iter().filter(|_| is_shared.contains(&true)) {
            // An empty sample would say that the point has seen none of the others' flows.
            for comparison in kinds.iter_mut().filter(|_| !loads.sample.flows.is_empty()) {
                comparison.samples.entry(point).or_default().floor = loads.sample.floor;
            }
            for flow in &loads.sample.flows {
                let HeavyFlow { priority, hash, start, end, bytes, packets, sampling_rate, .. } = *flow;
                for (subject, direction) in
                    self.subjects(flow).into_iter().filter(|(subject, _)| is_shared[kind(subject)])
                {
                    let sample = kinds[kind(&subject)].samples.entry(point).or_default();
                    let owner = self.part(subject, point);
                    let is_received = direction == Direction::In;
                    sample.flows.push(SampledFlow {
                        priority,
                        owner,
                        is_received,
                        hash,
                        start,
                        end,
                        bytes,
                        packets,
                        sampling_rate,
                    });
                }
            }
        }
        kinds.iter_mut().for_each(|comparison| comparison.pairs = comparison.overlap().compare_pairs());
        kinds
    }

    fn trailing_evidence(&mut self, kind: usize) -> Evidence {
        let compared = || {
            self.comparisons
                .values()
                .map(|kinds| &kinds[kind])
                .filter(|comparison| !comparison.pairs.is_empty())
        };
        let mut evidence = Evidence { pairs: MatchTable::new(), overlaps: MatchTable::new() };
        compared().for_each(|comparison| pool(&mut evidence.pairs, &comparison.pairs));
        let layout = Layout::new(&mut self.rules, &evidence.pairs);
        for comparison in compared().filter(|_| !layout.shares_nothing()) {
            pool(&mut evidence.overlaps, &comparison.overlap().compare_with_counted(&layout));
        }
        evidence
    }

    /// For each of the `changed` windows, the bytes out and in of each part, counted once.
    pub fn count(
        &mut self,
        ledger: &Ledger,
        close: FiveMinutes,
        changed: &[FiveMinutes],
    ) -> Vec<(FiveMinutes, Parts)> {
        let first_sampled = close + 1 - AGES as i64;
        self.comparisons.retain(|window, _| *window >= first_sampled && !changed.contains(window));
        for log in ledger.range(first_sampled..close + 1) {
            if !self.comparisons.contains_key(&log.window) {
                let kinds = self.compare(&log.reports);
                self.comparisons.insert(log.window, kinds);
            }
        }
        let evidence: [_; KINDS] = std::array::from_fn(|kind| self.trailing_evidence(kind));
        let mut counted = Vec::new();
        for log in changed.iter().filter_map(|&window| ledger.get(window)) {
            let unsampled = (log.window < first_sampled).then(|| self.compare(&log.reports));
            let kinds = unsampled.as_ref().or(self.comparisons.get(&log.window)).into_iter().flatten();
            let parts = kinds
                .zip(&evidence)
                .flat_map(|(comparison, evidence)| unions(comparison, evidence, &mut self.rules));
            counted.push((log.window, parts.collect()));
        }
        counted
    }
}

fn unions(comparison: &Comparison, evidence: &Evidence, rules: &mut Rules) -> Parts {
    let by_part = comparison.rows.chunk_by(|a, b| a.0 == b.0);
    let sum = |rows: &[(Part, u32, DeviceBytes)]| {
        [0, 1].map(|place| rows.iter().map(|row| row.2.bytes[place]).fold(0, u64::saturating_add))
    };
    let mut parts = Vec::from_iter(by_part.map(|rows| (rows[0].0.clone(), sum(rows))));
    if comparison.pairs.is_empty() {
        return parts;
    }
    let layout = Layout::new(rules, &best_of(comparison.pairs.clone(), &evidence.pairs));
    if layout.shares_nothing() {
        return parts;
    }
    let overlap = comparison.overlap();
    let overlaps = best_of(overlap.compare_with_counted(&layout), &evidence.overlaps);
    for (part, union) in overlap.unions(&layout, &overlaps, &mut PairTotals::new()) {
        if let (Ok(place), Some(bytes)) =
            (parts.binary_search_by(|(other, _)| other.cmp(part)), directed(union))
        {
            parts[place].1 = bytes;
        }
    }
    parts
}
