//! Turns the messages of one input partition into partial sums for the two lanes.
//!
//! Sums add up, so no window is kept here. Each sum is tagged with the close that it belongs to, judged
//! by this partition alone, which is why neither batching nor the order of partitions can matter.

mod progress;
mod shares;
mod streams;

use std::collections::BTreeMap;

use flowseer_schemas::Second;
use flowseer_schemas::raw::Heartbeat;

use self::progress::Progress;
use self::shares::DeviceSummer;
pub use self::shares::split_by_hour;
use self::streams::StreamCounter;
use crate::Result;
use crate::device::DeviceMap;
use crate::flow::{Address, FlowColumns};
use crate::netflow::{Datagram, Decoder, Fault};
use crate::partial::{DeviceSum, Report, StreamCounts};
use crate::settings::Settings;
use crate::stored::{self, Changes, State};
use crate::tally::{Counter, Tally};

const BATCH_ROWS: usize = 32_768;

/// What a partition has gathered since it was last drained.
#[derive(Debug, Default)]
pub struct Gathered {
    pub sums: Vec<DeviceSum>,
    pub counts: Vec<StreamCounts>,
    pub report: Report,
    pub tally: Tally,
}

#[derive(Default)]
struct Partition {
    decoder: Decoder,
    progress: Progress,
    flows: FlowColumns,
    /// For each flow, the second that its partition was in when it came.
    arrivals: Vec<Second>,
    gathered: Gathered,
}

/// A batch of flows, with what both lanes need to know of each.
struct Batch<'a> {
    flows: &'a FlowColumns,
    arrivals: &'a [Second],
    src_devices: Vec<Option<Address>>,
    dst_devices: Vec<Option<Address>>,
}

/// The plans, which all partitions of a worker share.
struct Queries {
    devices: DeviceMap,
    summer: Option<DeviceSummer>,
    counter: Option<StreamCounter>,
    max_skew_millis: i64,
}

/// Which lanes are fed.
#[derive(Clone, Copy, Debug)]
pub struct Lanes {
    pub devices: bool,
    pub rates: bool,
}

impl Lanes {
    pub const BOTH: Self = Self { devices: true, rates: true };
}

pub struct Aggregator {
    queries: Queries,
    collector_timeout_millis: i64,
    partitions: BTreeMap<u32, Partition>,
}

impl Aggregator {
    pub fn new(settings: &Settings, lanes: Lanes) -> Result<Self> {
        let queries = Queries {
            devices: DeviceMap::new(&settings.devices),
            summer: lanes.devices.then(|| DeviceSummer::new(&settings.devices)).transpose()?,
            counter: lanes.rates.then(|| StreamCounter::new(&settings.rates)).transpose()?,
            max_skew_millis: settings.flows.max_clock_skew.as_millis() as i64,
        };
        let collector_timeout_millis = settings.flows.collector_timeout.as_millis() as i64;
        Ok(Self { queries, collector_timeout_millis, partitions: BTreeMap::new() })
    }

    /// The inner error says why the datagram has to be set aside.
    pub fn datagram(&mut self, partition: u32, datagram: Datagram<'_>) -> Result<Result<(), Fault>> {
        let partition = self.partitions.entry(partition).or_default();
        let outcome = partition.decoder.decode(datagram, &mut partition.flows);
        // Rubbish says nothing about the time either.
        if matches!(outcome, Ok(()) | Err(Fault::MissingTemplate(_))) {
            let arrival = partition.progress.datagram(datagram.received, self.collector_timeout_millis);
            partition.arrivals.resize(partition.flows.len(), arrival);
        }
        if partition.flows.len() >= BATCH_ROWS {
            self.queries.run(partition)?;
        }
        Ok(outcome)
    }

    pub fn heartbeat(&mut self, partition: u32, heartbeat: &Heartbeat) -> Result<(), Fault> {
        self.partitions
            .entry(partition)
            .or_default()
            .progress
            .heartbeat(heartbeat, self.collector_timeout_millis)
    }

    pub fn passed(&self, partition: u32) -> Option<Second> {
        self.partitions.get(&partition)?.progress.passed
    }

    /// Hands over what `partition`, one of `partitions`, has gathered.
    pub fn drain(&mut self, partition: u32, partitions: u32) -> Result<Gathered> {
        let source = self.partitions.entry(partition).or_default();
        self.queries.run(source)?;
        let report = Report { partition, partitions, ..source.progress.report() };
        Ok(Gathered { report, ..std::mem::take(&mut source.gathered) })
    }

    /// Call this right after [`Self::drain`], and store both together.
    pub fn save(&mut self, partition: u32, changes: &mut Changes) -> Result<()> {
        let source = self.partitions.entry(partition).or_default();
        changes.put(format!("{partition}/progress"), &source.progress)?;
        source.decoder.save(&format!("{partition}/exporter/"), changes)
    }

    /// Forgets everything, and takes up `partitions` where the state has them.
    pub fn restore(&mut self, state: &State, partitions: &[u32]) -> Result<()> {
        self.partitions.clear();
        for &partition in partitions {
            let decoder = Decoder::restore(state, &format!("{partition}/exporter/"))?;
            let progress = stored::get(state, &format!("{partition}/progress"))?;
            self.partitions.insert(partition, Partition { decoder, progress, ..Partition::default() });
        }
        Ok(())
    }
}

impl Queries {
    fn run(&mut self, partition: &mut Partition) -> Result<()> {
        let Partition { flows, arrivals, gathered, .. } = partition;
        if flows.is_empty() {
            return Ok(());
        }
        gathered.tally.add(Counter::Records, flows.len() as u64);
        gathered.tally.add(Counter::ShiftedRecords, correct_times(flows, self.max_skew_millis));
        let devices = |column: &crate::flow::Column<Address>| {
            (0..flows.len()).map(|row| self.devices.key(column.get(row)?)).collect()
        };
        let batch = Batch {
            flows,
            arrivals,
            src_devices: devices(&flows.src_addr),
            dst_devices: devices(&flows.dst_addr),
        };
        if let Some(summer) = &mut self.summer {
            summer.sum(&batch, &self.devices, gathered)?;
        }
        if let Some(counter) = &mut self.counter {
            counter.count(&batch, gathered)?;
        }
        flows.truncate(0);
        arrivals.clear();
        Ok(())
    }
}

/// Moves the flows of exporters whose clocks are off, and flows that end in the future. Returns how many.
fn correct_times(flows: &mut FlowColumns, max_skew_millis: i64) -> u64 {
    let mut shifted = 0;
    for row in 0..flows.len() {
        let (received, start, end) = (flows.received[row], flows.start[row], flows.end[row]);
        let (start, end) = (start.min(end), start.max(end));
        let skew = received - flows.exported[row];
        let mut shift = if skew.saturating_abs() > max_skew_millis { skew } else { 0 };
        if end + shift > received + max_skew_millis {
            shift = received - end;
        }
        (flows.start[row], flows.end[row]) = (start + shift, end + shift);
        shifted += u64::from(shift != 0);
    }
    shifted
}
