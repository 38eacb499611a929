//! Looks for one point's sampled flows at other points, and says what the outcome means.

use std::collections::BTreeMap;
use std::hash::Hash;

use flowseer_schemas::Millis;
use flowseer_state::devices::{Channel, MatchTable, Matches, Sample};
use flowseer_state::sums::{Point, SampledFlow};
use foldhash::HashMap;

use super::view::View;

/// Exporters cut long flows into records, as a rule of a minute or more.
const RECORD_MILLIS: f32 = 60_000.0;
/// A flow is looked for only where a record this many times smaller would still be in the sample.
const MARGIN: f32 = 4.0;
/// How far two exporters may disagree on a time.
const SLACK_MILLIS: i64 = 2_000;
/// Short flows further apart than this have only used the same ports. Nearer ones may be on clocks that differ.
const MAX_SKEW_MILLIS: i64 = 300_000;
/// With fewer sampled packets, a flow's times say little about when it ran.
const MIN_TIMED_PACKETS: u64 = 10;
/// A flow of which the other point should have sampled this many packets is not missing there by chance.
const CERTAIN_PACKETS: f64 = 8.0;
/// With fewer flows expected than this, and others untested, the devices' lowest hashes decide.
const MIN_EXPECTED: f64 = 10.0;
/// With fewer flows expected than this, finding none may be chance.
const MIN_EXPECTED_FOR_NONE: f64 = 5.0;

/// The sampled records of one flow at one point.
pub struct Flow<'a, Owner> {
    records: Vec<&'a SampledFlow<Owner>>,
}

impl<Owner> Flow<'_, Owner> {
    pub fn bytes(&self) -> u64 {
        self.records.iter().map(|record| record.bytes).sum()
    }

    fn packets(&self) -> u64 {
        self.records.iter().map(|record| u64::from(record.packets)).sum()
    }

    fn sampling_rate(&self) -> u32 {
        self.records[0].sampling_rate
    }

    fn span(&self) -> (Millis, Millis) {
        let start = self.records.iter().map(|record| record.start).min();
        let end = self.records.iter().map(|record| record.end).max();
        start.zip(end).unwrap_or_default()
    }

    fn has_telling_times(&self) -> bool {
        self.sampling_rate() == 1 || self.packets() >= MIN_TIMED_PACKETS
    }

    /// The least priority that this flow would have at a point with that sampling rate.
    fn least_priority_at(&self, their_rate: u32) -> f32 {
        let of_one_minute = |record: &&SampledFlow<Owner>| {
            f32::from_bits(record.priority) / ((record.end - record.start) as f32 / RECORD_MILLIS).max(1.0)
        };
        let packets = self.packets() as f32;
        // One sampled packet may stand for a flow of just that packet.
        let share =
            ((packets - 1.0) / packets).max(their_rate as f32 / self.sampling_rate() as f32 / packets);
        let share = if their_rate >= self.sampling_rate() { 1.0 } else { share };
        self.records.iter().map(of_one_minute).fold(0.0, f32::max) * share / MARGIN
    }

    /// How likely a point with that sampling rate is to have sampled this flow, if the flow passed it. Each of the
    /// flow's other sampled packets is a draw like that point's own.
    fn chance_at(&self, their_rate: u32) -> f64 {
        if their_rate == 1 {
            return 1.0;
        }
        let per_packet = (f64::from(self.sampling_rate()) / f64::from(their_rate)).min(1.0);
        let draws = self.packets() - u64::from(self.sampling_rate() > 1);
        1.0 - (1.0 - per_packet).powf(draws as f64)
    }

    /// Whether such a point cannot have missed it by chance. [`Self::chance_at`] is right only on average, and for a
    /// flow of two sampled packets says that it is sure to be found.
    fn is_certain_at(&self, their_rate: u32) -> bool {
        let packets =
            (self.packets() - u64::from(self.sampling_rate() > 1)) as f64 * f64::from(self.sampling_rate());
        their_rate == 1 || packets / f64::from(their_rate) >= CERTAIN_PACKETS
    }

    /// The share of its bytes that passed while the other point had the flow too. Routers in series have it at the
    /// same time, and those of a fail-over one after the other. `is_whole` says that no record of theirs is missing.
    fn share_covered_by(&self, theirs: &Self, is_whole: bool) -> f64 {
        let [own_span, their_span] = [self.span(), theirs.span()];
        let are_short =
            [own_span, their_span].iter().all(|(start, end)| (*end - *start) as f32 <= RECORD_MILLIS);
        let are_twins =
            self.bytes() == theirs.bytes() && own_span.0 < their_span.1 && their_span.0 < own_span.1;
        if are_twins || !self.has_telling_times() || !theirs.has_telling_times() {
            return 1.0;
        }
        if are_short {
            return f64::from((own_span.0 - their_span.0).abs() <= MAX_SKEW_MILLIS);
        }
        let times = match is_whole && theirs.sampling_rate() == 1 {
            true => Vec::from_iter(theirs.records.iter().map(|record| (record.start, record.end))),
            false => vec![their_span],
        };
        let covered = |record: &&SampledFlow<Owner>| {
            let overlap = |&(start, end): &(Millis, Millis)| {
                ((end + SLACK_MILLIS).min(record.end + 1) - (start - SLACK_MILLIS).max(record.start)).max(0)
            };
            let share =
                times.iter().map(overlap).sum::<i64>() as f64 / (record.end - record.start + 1) as f64;
            record.bytes as f64 * share.min(1.0)
        };
        self.records.iter().map(covered).sum::<f64>() / self.bytes() as f64
    }
}

/// The outcome for one flow.
pub struct Trial {
    /// The share of it that the other points have.
    pub found: f64,
    /// Whether one of them has a flow of the same addresses and ports, at whatever time.
    has_same_hash: bool,
    /// The chance of finding it, if they saw all its packets.
    pub expected: f64,
    pub is_certain: bool,
    /// Among flows that are all in the sample, larger ones count for more.
    weight: f64,
}

struct PointSample {
    floor: f32,
    sampling_rate: u32,
}

/// In order of hash.
type FlowsByHash<'a, Owner> = Vec<(u64, Flow<'a, Owner>)>;

pub type PointSamples<Owner> = BTreeMap<Point, Sample<SampledFlow<Owner>>>;

/// The samples of one window, by device.
pub struct Index<'a, Owner> {
    points: HashMap<Point, PointSample>,
    flows: HashMap<(&'a Owner, Channel, Point), FlowsByHash<'a, Owner>>,
}

impl<'a, Owner: Eq + Hash> Index<'a, Owner> {
    pub fn new(samples: &'a PointSamples<Owner>) -> Self {
        let mut index = Self { points: HashMap::default(), flows: HashMap::default() };
        for (&point, sample) in samples {
            let sampling_rate = sample.flows.iter().map(|flow| flow.sampling_rate).max().unwrap_or(1);
            index.points.insert(point, PointSample { floor: f32::from_bits(sample.floor), sampling_rate });
            let mut records = Vec::from_iter(&sample.flows);
            records.sort_by_key(|record| record.hash);
            for record in records {
                let channel = if record.is_received { Channel::Received } else { Channel::Sent };
                let flows = index.flows.entry((&record.owner, channel, point)).or_default();
                match flows.last_mut() {
                    Some((hash, flow)) if *hash == record.hash => flow.records.push(record),
                    _ => flows.push((record.hash, Flow { records: vec![record] })),
                }
            }
        }
        index
    }

    pub fn sampling_rate(&self, point: Point) -> u32 {
        self.points.get(&point).map_or(1, |sample| sample.sampling_rate)
    }

    /// Each of a device's sampled flows at `point`, and what came of looking for it at the `others`. There is no
    /// trial where one of their samples would not hold the flow anyway.
    pub fn trials<'s>(
        &'s self,
        (owner, channel): (&'a Owner, Channel),
        point: Point,
        others: &'s [View],
    ) -> impl Iterator<Item = (&'s Flow<'a, Owner>, Option<Trial>)> {
        let flows_at = move |point| self.flows.get(&(owner, channel, point)).map_or(&[][..], Vec::as_slice);
        flows_at(point).iter().map(move |(hash, flow)| {
            let mut trial =
                Trial { found: 0.0, has_same_hash: false, expected: 0.0, is_certain: true, weight: 1.0 };
            let mut are_all_whole = self.points[&point].floor == 0.0;
            for &View { point: other, .. } in others {
                let sample = self.points.get(&other);
                let Some(sample) =
                    sample.filter(|sample| flow.least_priority_at(sample.sampling_rate) >= sample.floor)
                else {
                    return (flow, None);
                };
                let theirs = flows_at(other);
                if let Ok(place) = theirs.binary_search_by_key(hash, |(hash, _)| *hash) {
                    trial.has_same_hash = true;
                    trial.found =
                        (trial.found + flow.share_covered_by(&theirs[place].1, sample.floor == 0.0)).min(1.0);
                }
                trial.expected += flow.chance_at(sample.sampling_rate) / others.len() as f64;
                trial.is_certain &= flow.is_certain_at(sample.sampling_rate);
                are_all_whole &= sample.floor == 0.0;
            }
            // A full sample favours large flows by itself, which the expected matches assume.
            if are_all_whole && flow.sampling_rate() > 1 {
                trial.weight = flow.packets().min(4) as f64;
            }
            (flow, Some(trial))
        })
    }
}

pub fn record<Owner>(matches: &mut Matches, flow: &Flow<'_, Owner>, trial: Option<Trial>) {
    let Some(trial) = trial else {
        matches.untested += 1;
        return;
    };
    // Two routers never cut a long flow at quite the same times.
    let found = if trial.found >= 0.5 { 1.0 } else { 0.0 };
    matches.moved += u64::from(trial.has_same_hash && found == 0.0);
    matches.found += trial.weight * found;
    matches.expected += trial.weight * trial.expected;
    if trial.is_certain {
        matches.certain_bytes += flow.bytes() as f64;
        matches.certain_bytes_found += flow.bytes() as f64 * found;
    } else {
        matches.variance += trial.weight * trial.weight * (found + trial.expected);
    }
}

fn add(sum: &mut Matches, more: &Matches) {
    sum.found += more.found;
    sum.expected += more.expected;
    sum.variance += more.variance;
    sum.certain_bytes += more.certain_bytes;
    sum.certain_bytes_found += more.certain_bytes_found;
    sum.moved += more.moved;
    sum.untested += more.untested;
    sum.hashes_tried += more.hashes_tried;
    sum.hashes_found += more.hashes_found;
}

/// Adds the findings of one shard, or of one window, to those of others.
pub fn pool(all: &mut MatchTable, part: &MatchTable) {
    part.iter().for_each(|(key, more)| add(all.entry(*key).or_default(), more));
}

/// How much of a point's traffic others have too.
#[derive(Clone, Copy, PartialEq)]
pub enum Shared {
    Nothing,
    Share(f64),
    All,
}

impl Shared {
    /// The verdict on each of the table's pairs that share anything.
    pub fn of_all(table: &MatchTable) -> HashMap<(Channel, Point, Point), Self> {
        let verdicts = table.keys().map(|&key| (key, Self::of(table, key)));
        verdicts.filter(|&(_, shared)| shared != Self::Nothing).collect()
    }

    /// Where one direction has too few flows in the samples to tell, as uploads often have, all that is known of the
    /// two points decides.
    fn of(table: &MatchTable, key: (Channel, Point, Point)) -> Self {
        let Some(matches) = table.get(&key) else { return Self::Nothing };
        if matches.expected >= MIN_EXPECTED {
            return Self::by_flows(matches);
        }
        let (_, one, other) = key;
        let mut all = Matches::default();
        for channel in [Channel::Sent, Channel::Received, Channel::Both] {
            let keys = [(channel, one, other), (channel, other, one)];
            keys.iter().filter_map(|key| table.get(key)).for_each(|more| add(&mut all, more));
        }
        let is_untested = matches.untested > 0 || matches.expected == 0.0 && matches.variance == 0.0;
        // An edge router whose traffic is spread over four cores still passes.
        let has_same_hashes = matches.hashes_tried > 0 && 5 * matches.hashes_found >= matches.hashes_tried;
        // Hashes know nothing of time, and are the same on both routers of a fail-over.
        if is_untested && has_same_hashes && all.moved as f64 <= all.found {
            return Self::All;
        }
        let may_be_missed_by_sampling =
            all.variance > 0.0 && matches.certain_bytes == 0.0 && matches.expected < MIN_EXPECTED_FOR_NONE;
        match Self::by_flows(matches) {
            Self::Nothing if may_be_missed_by_sampling => Self::by_flows(&all),
            shared => shared,
        }
    }

    fn by_flows(matches: &Matches) -> Self {
        let Matches { found, expected, variance, certain_bytes, certain_bytes_found, .. } = *matches;
        if found <= 0.02 * expected && certain_bytes_found <= 0.02 * certain_bytes {
            Self::Nothing
        } else if found >= 0.95 * expected - 2.0 * variance.sqrt()
            && certain_bytes_found >= 0.95 * certain_bytes
        {
            Self::All
        } else {
            Self::Share((found / expected).min(1.0))
        }
    }
}
