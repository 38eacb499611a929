//! Sums each flow into the five-minute windows of the groups that it passes, for each observation point.
//!
//! A point has few groups, and its sums stay in the processor's cache. So they are added up in place, which costs a
//! fraction of handing three credits a flow to DataFusion.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use flowseer_decoding::Run;
use flowseer_schemas::messages::Direction;
use flowseer_schemas::{Address, FiveMinutes};
use flowseer_state::devices::Sample;
use flowseer_state::loads::{AGES, HeavyFlow, PointLoads, Subject, WindowSums};
use flowseer_state::sums::{DeviceBytes, FlowIdentity, NO_HASH, Point, RECEIVED, SENT, Side};
use foldhash::HashMap;

use super::split::{by_way, split};
use crate::Result;
use crate::deduplicate::{Highest, priority, trim};
use crate::groups::PrefixGroups;
use crate::normalise::Flows;
use crate::settings::{Settings, seconds};

/// Of one point in one window.
pub const LOAD_SAMPLE_SIZE: usize = 512;
/// With so many rows and sampled flows, the sums should be taken.
const MAX_VALUES: usize = 1 << 20;
const NOTHING: DeviceBytes = DeviceBytes { bytes: [0; 2], lowest_hash: [NO_HASH; 2] };

/// A direction's place in a row.
pub fn place(direction: Direction) -> usize {
    match direction {
        Direction::In => RECEIVED,
        Direction::Out => SENT,
    }
}

/// Of one point, one window and one close.
#[derive(Default)]
struct Sums {
    network: Option<DeviceBytes>,
    prefixes: HashMap<u32, DeviceBytes>,
    interfaces: HashMap<u32, DeviceBytes>,
    sample: Sample<HeavyFlow>,
    highest: Highest<LOAD_SAMPLE_SIZE>,
    /// The priority that a flow needs to be in the sample.
    floor: u32,
}

/// One way of one row, and the part of it that falls in one window.
#[derive(Clone, Copy)]
struct Part {
    row: usize,
    is_reverse: bool,
    window: FiveMinutes,
    bytes: u64,
}

impl Sums {
    fn new(close: FiveMinutes, window: FiveMinutes) -> Self {
        let keeps_sample = close - window < AGES as i64;
        Self { floor: if keeps_sample { 0 } else { u32::MAX }, ..Self::default() }
    }

    fn len(&self) -> usize {
        usize::from(self.network.is_some())
            + self.prefixes.len()
            + self.interfaces.len()
            + self.sample.flows.len()
    }

    #[inline(always)]
    fn add(&mut self, flows: &Flows<'_>, run: &Run, groups: &PrefixGroups, part: Part) {
        let Part { row, is_reverse, bytes, .. } = part;
        if bytes == 0 {
            return;
        }
        let columns = flows.columns;
        let interface = |numbers: &[u32]| numbers.get(row).copied().unwrap_or(0);
        let mut interfaces = [interface(columns.in_if.values()), interface(columns.out_if.values())];
        let mut are_devices = [flows.src_is_device[row], flows.dst_is_device[row]];
        let mut hash = flows.hash[row];
        if is_reverse {
            interfaces.reverse();
            are_devices.reverse();
            hash = flows.reverse_hash(row);
        }
        let add = |sum: &mut DeviceBytes, place: usize| {
            sum.bytes[place] = sum.bytes[place].saturating_add(bytes);
            sum.lowest_hash[place] = sum.lowest_hash[place].min((hash >> 32) as u32);
        };
        if are_devices[0] != are_devices[1] {
            add(self.network.get_or_insert(NOTHING), if are_devices[1] { RECEIVED } else { SENT });
        }
        for (number, direction) in
            interfaces.into_iter().zip(Direction::BOTH).filter(|&(number, _)| number != 0)
        {
            add(self.interfaces.entry(number).or_insert(NOTHING), place(direction));
        }
        if !groups.names.is_empty() {
            let FlowIdentity { src_addr, dst_addr, .. } = identity(flows, run, part);
            for (group, direction) in groups.crossed(src_addr, dst_addr) {
                add(self.prefixes.entry(group).or_insert(NOTHING), place(direction));
            }
        }
        let priority = priority(bytes, hash);
        if priority >= self.floor {
            let [start, end] =
                flows.matching_times(run, row, [part.window.start(), (part.window + 1).start()]);
            let share_of_record = bytes as f64 / flows.volume[row] as f64;
            self.keep(HeavyFlow {
                priority,
                hash,
                identity: identity(flows, run, part),
                are_devices,
                interfaces,
                start,
                end,
                bytes,
                packets: (f64::from(flows.packets(row)) * share_of_record).ceil() as u32,
                sampling_rate: flows.sampling_rate(row),
            });
        }
    }

    #[cold]
    fn keep(&mut self, flow: HeavyFlow) {
        self.floor = self.highest.admit(flow.priority);
        self.sample.flows.push(flow);
        if self.sample.flows.len() > 2 * LOAD_SAMPLE_SIZE {
            trim(&mut self.sample, LOAD_SAMPLE_SIZE);
        }
    }

    fn take(&mut self, groups: &PrefixGroups) -> PointLoads {
        let network = self.network.take().map(|sum| (Subject::Network, sum));
        let prefixes = self
            .prefixes
            .drain()
            .map(|(group, sum)| (Subject::Prefixes(groups.names[group as usize].clone()), sum));
        let interfaces = self.interfaces.drain().map(|(number, sum)| (Subject::Interface(number), sum));
        PointLoads {
            rows: network.into_iter().chain(prefixes).chain(interfaces).collect(),
            sample: std::mem::take(&mut self.sample),
        }
    }
}

fn identity(flows: &Flows<'_>, run: &Run, part: Part) -> FlowIdentity {
    let mut identity = flows.identity(run, part.row);
    if part.is_reverse {
        std::mem::swap(&mut identity.src_addr, &mut identity.dst_addr);
        std::mem::swap(&mut identity.src_port, &mut identity.dst_port);
    }
    identity
}

/// For ingress and for egress, by window.
type ProcessSums = [BTreeMap<FiveMinutes, Sums>; 2];

pub struct LoadSummer {
    groups: PrefixGroups,
    grace_seconds: i64,
    revisable_windows: i64,
    /// By exporter, process and the earliest window that their partition had not closed.
    sums: HashMap<(Address, u64, FiveMinutes), ProcessSums>,
    flows_since_count: usize,
    is_full: bool,
}

impl LoadSummer {
    pub fn new(settings: &Settings) -> Result<Self> {
        crate::groups::require_members(settings)?;
        Ok(Self {
            groups: PrefixGroups::new(&settings.groups)?,
            grace_seconds: seconds(settings.devices.grace),
            revisable_windows: i64::from(settings.devices.revision_hours) * FiveMinutes::PER_HOUR,
            sums: HashMap::default(),
            flows_since_count: 0,
            is_full: false,
        })
    }

    /// The groups of prefixes that it counts.
    pub fn groups(&self) -> &[Arc<str>] {
        &self.groups.names
    }

    pub fn add(&mut self, flows: &Flows<'_>) {
        let mut other_rows = Vec::new();
        for (run, arrival) in flows.columns.runs.iter().zip(flows.arrivals) {
            let open = (arrival.second - self.grace_seconds).five_minutes();
            let sides = self.sums.entry((run.exporter, run.process, open)).or_default();
            // Most records are one-way ingress records within the present window, and need neither a split nor a look-up.
            let window = arrival.second.five_minutes();
            let present = sides[0].entry(window).or_insert_with(|| Sums::new(open, window));
            let within = window.start()..(window + 1).start();
            for row in run.rows.clone() {
                let is_plain = within.contains(&flows.start[row])
                    && within.contains(&flows.end[row])
                    && !flows.is_egress(row)
                    && flows.reverse_volume(row) == 0;
                if is_plain {
                    present.add(
                        flows,
                        run,
                        &self.groups,
                        Part { row, is_reverse: false, window, bytes: flows.volume[row] },
                    );
                } else {
                    other_rows.push(row);
                }
            }
            for row in other_rows.drain(..) {
                let windows = &mut sides[usize::from(flows.is_egress(row))];
                let volume = flows.volume[row];
                let reverse = flows.reverse_volume(row);
                let add = |window, part: Range<u64>| {
                    let window = FiveMinutes(window);
                    let sums = windows.entry(window).or_insert_with(|| Sums::new(open, window));
                    let [forward, back] = by_way(part, volume, reverse);
                    sums.add(
                        flows,
                        run,
                        &self.groups,
                        Part { row, is_reverse: false, window, bytes: forward },
                    );
                    if back > 0 {
                        sums.add(
                            flows,
                            run,
                            &self.groups,
                            Part { row, is_reverse: true, window, bytes: back },
                        );
                    }
                };
                split::<{ FiveMinutes::MILLIS }>(
                    flows.start[row],
                    flows.end[row],
                    volume,
                    open.0 - self.revisable_windows,
                    add,
                );
            }
        }
        self.flows_since_count += flows.columns.len();
        if self.flows_since_count > MAX_VALUES / 16 {
            self.flows_since_count = 0;
            let all = self.sums.values().flatten().flat_map(BTreeMap::values);
            self.is_full = all.map(Sums::len).sum::<usize>() > MAX_VALUES;
        }
    }

    /// Whether it holds so much that its sums should be taken now.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Sums that have had flows since the last call stay, emptied, so that their samples keep their floors.
    pub fn take(&mut self) -> Vec<WindowSums> {
        let mut taken = Vec::new();
        self.is_full = false;
        self.sums.retain(|&(exporter, process, open), sides| {
            for (side, windows) in [Side::Ingress, Side::Egress].into_iter().zip(&mut *sides) {
                windows.retain(|_, sums| sums.len() > 0);
                taken.extend(windows.iter_mut().map(|(&window, sums)| WindowSums {
                    close: open.max(window),
                    window,
                    point: Point { exporter, process, side },
                    loads: sums.take(&self.groups),
                }));
            }
            sides.iter().any(|windows| !windows.is_empty())
        });
        taken
    }
}
