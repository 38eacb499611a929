//! Turns the messages of one input partition into partial sums for the two lanes.
//!
//! Sums add up, so no window is kept here. Each sum is tagged with the close that it belongs to, judged
//! by this partition alone, which is why neither batching nor the order of partitions can matter.

mod clock_steps;
mod columns;
mod intake;
mod keys;
mod progress;
mod shares;
mod split;
mod streams;
mod totals;

use std::collections::BTreeMap;

use flowseer_decoding::datagram::{Abandoned, Datagram, Decoded, Decoder};
use flowseer_decoding::message::Format;
use flowseer_decoding::{Fault, Flow};
use flowseer_schemas::Second;
use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::stored::{self, Changes, State};

use serde::{Deserialize, Serialize};

pub use self::clock_steps::PendingJump;
use self::columns::Columns;
use self::intake::Intake;
use self::progress::Progress;
use self::shares::{DeviceSummer, Shares};
use self::streams::StreamCounter;
use self::totals::Totals;
use crate::Result;
use crate::exporters::Sightings;
use crate::partial::{DeviceSums, Report, StreamCounts};
use crate::settings::{FlowSettings, Settings};
use crate::tally::Tally;

/// Small enough for the cache, and large enough that starting a query hardly counts.
const SHARE_BATCH_ROWS: usize = 8_192;
const COUNT_BATCH_ROWS: usize = 65_536;

#[derive(Clone, Copy, Debug)]
pub enum Message<'a> {
    Datagram(Datagram<'a>),
    /// Flows that another program has decoded, and the format that they came in.
    Flows(&'a [Flow], Format),
    Heartbeat(&'a Heartbeat),
}

/// What a partition has gathered since it was last drained.
#[derive(Debug, Default)]
pub struct Gathered {
    pub sums: Vec<DeviceSums>,
    pub counts: Vec<StreamCounts>,
    pub report: Report,
    pub tally: Tally,
    pub exporters: Sightings,
    /// To be set aside.
    pub abandoned: Vec<Abandoned>,
}

#[derive(Default)]
struct Partition {
    decoder: Decoder,
    totals: Totals,
    progress: Progress,
    layout: Option<Layout>,
    decoded: Decoded,
    shares: Shares,
    /// None until it has had a flow.
    columns: Option<Columns>,
    gathered: Gathered,
}

/// How many partitions the input had when a partition was first stored, and when it was last taken up.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Layout {
    first: u32,
    last: u32,
}

/// The rules and plans, which all partitions of a worker share.
struct Stages {
    intake: Intake,
    summer: Option<DeviceSummer>,
    counter: Option<StreamCounter>,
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
    stages: Stages,
    settings: FlowSettings,
    partitions: BTreeMap<u32, Partition>,
}

impl Aggregator {
    pub fn new(settings: &Settings, lanes: Lanes) -> Result<Self> {
        let stages = Stages {
            intake: Intake::new(settings),
            summer: lanes.devices.then(|| DeviceSummer::new(&settings.devices)).transpose()?,
            counter: lanes.rates.then(|| StreamCounter::new(&settings.rates)).transpose()?,
        };
        Ok(Self { stages, settings: settings.flows.clone(), partitions: BTreeMap::new() })
    }

    /// The inner error says why the message has to be set aside. Such a message does not tell the time either.
    pub fn accept(&mut self, partition: u32, message: Message<'_>) -> Result<Result<(), Fault>> {
        let (source, timeout) = (
            self.partitions.entry(partition).or_default(),
            self.settings.collector_timeout.as_millis() as i64,
        );
        let disorder = |format| self.settings.disorder_seconds(format);
        match message {
            Message::Datagram(datagram) => {
                if let Err(fault) = source.decoder.decode(datagram, &mut source.decoded) {
                    return Ok(Err(fault));
                }
                let arrival = source.progress.datagram(datagram.received, disorder(Format::Raw), timeout);
                self.stages.take_decoded(source, arrival)?;
            }
            Message::Flows(flows, format) => {
                for flows in flows.chunk_by(|a, b| a.received.second() == b.received.second()) {
                    let arrival = source.progress.datagram(flows[0].received, disorder(format), timeout);
                    self.stages.take(flows, source, arrival)?;
                }
            }
            Message::Heartbeat(heartbeat) => {
                if let Err(fault) = source.progress.heartbeat(heartbeat, disorder(Format::Raw), timeout) {
                    return Ok(Err(fault));
                }
            }
        }
        if let Some(now) = source.progress.time_to_sweep() {
            source.totals.sweep(now);
            source.shares.samples.forget_before(now.hour() - 1);
            source.decoder.sweep(now.start(), &mut source.decoded);
            self.stages.take_decoded(source, now)?;
        }
        Ok(Ok(()))
    }

    /// For the end of the input: stops waiting for templates and sampling rates.
    pub fn finish(&mut self, partition: u32) -> Result<()> {
        let (source, mut more) = (self.partitions.entry(partition).or_default(), true);
        source.progress.follow_pending_jump();
        while let Some(now) = source.progress.passed.filter(|_| more) {
            more = source.decoder.finish(&mut source.decoded);
            self.stages.take_decoded(source, now)?;
        }
        Ok(())
    }

    /// For a partition that has gone quiet after a jump in receive time: believes the jump.
    pub fn follow_pending_jump(&mut self, partition: u32) {
        self.partitions.entry(partition).or_default().progress.follow_pending_jump();
    }

    /// Messages before the partition's next one were deleted unread.
    pub fn lose(&mut self, partition: u32) {
        self.partitions.entry(partition).or_default().progress.lost = true;
    }

    pub fn passed(&self, partition: u32) -> Option<Second> {
        self.partitions.get(&partition)?.progress.passed
    }

    /// Hands over what `partition`, one of `partitions`, has gathered.
    pub fn drain(&mut self, partition: u32, partitions: u32) -> Result<Gathered> {
        let source = self.partitions.entry(partition).or_default();
        self.stages.run_queries(source)?;
        let report = Report { partition, partitions, ..source.progress.report() };
        Ok(Gathered { report, ..std::mem::take(&mut source.gathered) })
    }

    /// Call this right after [`Self::drain`], and store both together.
    pub fn save(&mut self, partition: u32, changes: &mut Changes) -> Result<()> {
        let source = self.partitions.entry(partition).or_default();
        source.progress.save(&format!("{partition}/"), changes)?;
        changes.put(format!("{partition}/layout"), &source.layout)?;
        source.decoder.save(&format!("{partition}/"), changes)?;
        source.totals.save(&format!("{partition}/total/"), changes)
    }

    /// Forgets everything, and takes up the `owned` ones of so many `partitions` where the state has them.
    ///
    /// New partitions move exporters, so after they are added each partition learns what the others knew.
    pub fn restore(&mut self, state: &State, owned: &[u32], partitions: u32) -> Result<()> {
        let layouts = (0..partitions).map(|partition| stored::get(state, &format!("{partition}/layout")));
        let layouts: Vec<Option<Layout>> = layouts.collect::<stored::Result<_>>()?;
        let first = layouts.iter().flatten().map(|layout| layout.first).min().unwrap_or(partitions);
        let mut restored = BTreeMap::new();
        for &partition in owned {
            let mut source = Partition::restore(state, partition)?;
            if source.layout.map_or(first, |layout| layout.last) != partitions {
                for other in (0..partitions).filter(|&other| other != partition) {
                    let other = Partition::restore(state, other)?;
                    source.decoder.inherit(other.decoder);
                    source.totals.inherit(&other.totals);
                }
            }
            restored
                .insert(partition, Partition { layout: Some(Layout { first, last: partitions }), ..source });
        }
        self.partitions = restored;
        Ok(())
    }
}

impl Partition {
    fn restore(state: &State, partition: u32) -> Result<Self> {
        Ok(Self {
            decoder: Decoder::restore(state, &format!("{partition}/"))?,
            totals: Totals::restore(state, &format!("{partition}/total/"))?,
            progress: Progress::restore(state, &format!("{partition}/"))?,
            layout: stored::get(state, &format!("{partition}/layout"))?,
            ..Self::default()
        })
    }

    /// Notes what the decoder has found out about exporters.
    fn take_news(&mut self) {
        let (Decoded { abandoned, slips, holding_changed, .. }, exporters) =
            (&mut self.decoded, &mut self.gathered.exporters);
        for (exporter, slip) in slips.drain(..) {
            exporters.of(exporter).into_iter().for_each(|seen| seen.slip(slip));
        }
        for exporter in holding_changed.drain(..) {
            exporters
                .of(exporter)
                .into_iter()
                .for_each(|seen| seen.missing_templates = Some(self.decoder.missing_templates(exporter)));
        }
        for set in abandoned.drain(..) {
            if let Some(seen) = exporters.of(set.exporter) {
                seen.abandoned_sets += 1;
                // A template that was given up on is still missing.
                if let (Fault::MissingTemplate(id), Some(missing)) = (&set.fault, &mut seen.missing_templates)
                    && !missing.contains(id)
                {
                    missing.push(*id);
                }
            }
            self.gathered.abandoned.push(set);
        }
    }
}

impl Stages {
    fn take_decoded(&mut self, partition: &mut Partition, arrival: Second) -> Result<()> {
        partition.take_news();
        let mut flows = std::mem::take(&mut partition.decoded.flows);
        self.take(&flows, partition, arrival)?;
        flows.clear();
        partition.decoded.flows = flows;
        Ok(())
    }

    fn take(&mut self, flows: &[Flow], partition: &mut Partition, arrival: Second) -> Result<()> {
        let Partition { totals, shares, columns, gathered, .. } = partition;
        let mut counting =
            self.counter.as_mut().map(|counter| (columns.get_or_insert_with(|| counter.columns()), counter));
        for flows in
            flows.chunk_by(|a, b| a.exporter == b.exporter).flat_map(|flows| flows.chunks(SHARE_BATCH_ROWS))
        {
            self.summer.iter().for_each(|summer| summer.begin(arrival, shares));
            self.intake.admit(
                flows,
                arrival,
                totals,
                (&mut gathered.tally, &mut gathered.exporters),
                |row, tally| {
                    if let Some(summer) = &self.summer {
                        summer.add(row, shares, tally);
                    }
                    if let Some((columns, counter)) = &mut counting {
                        counter.add(row, columns);
                    }
                },
            );
            if let Some(summer) = self.summer.as_mut().filter(|_| shares.len() >= SHARE_BATCH_ROWS)
                && shares.seal()?
            {
                summer.sum(shares, &mut gathered.sums)?;
            }
            if let Some((columns, counter)) =
                counting.as_mut().filter(|(columns, _)| columns.len() >= COUNT_BATCH_ROWS)
            {
                counter.count(columns, gathered)?;
            }
        }
        Ok(())
    }

    fn run_queries(&mut self, Partition { shares, columns, gathered, .. }: &mut Partition) -> Result<()> {
        if let Some(summer) = &mut self.summer {
            summer.sum(shares, &mut gathered.sums)?;
        }
        if let Some((counter, columns)) =
            self.counter.as_mut().zip(columns.as_mut().filter(|columns| columns.len() > 0))
        {
            counter.count(columns, gathered)?;
        }
        Ok(())
    }
}
