//! `flowseer generate`: synthetic traffic into a pcap, or into the flows topic as a collector would write it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use flowseer_decoding::datagram::Datagram;
use flowseer_evaluation::synthetic::{Export, Generator, Scenario};
use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::{Millis, Second};
use tracing::info;

use crate::clock::{self, Shutdown, time_argument};
use crate::config::Config;
use crate::files::capture::CaptureWriter;
use crate::files::progress_bar;
use crate::flows_topic::writer::FlowsWriter;
use flowseer_kafka::Cluster;

const LIVE_HEARTBEAT_MILLIS: i64 = 100;
/// History needs no low latency, only heartbeats well within the collector time-out.
const HISTORY_HEARTBEAT_MILLIS: i64 = 5_000;

#[derive(clap::Args)]
pub struct Args {
    /// Write this pcap instead of the flows topic
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[arg(long, default_value_t = Scenario::default().seed)]
    seed: u64,
    /// [default: 2024-01-01 for a pcap; for the topic, the duration before now]
    #[arg(long, value_name = "TIME", value_parser = time_argument)]
    start: Option<Second>,
    #[arg(long, default_value = "1day", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// After the duration, go on at the clock's pace until stopped
    #[arg(long, conflicts_with = "out")]
    live: bool,
    #[arg(long, default_value_t = Scenario::default().devices)]
    devices: usize,
    /// The mean over a week, roughly
    #[arg(long, default_value_t = Scenario::default().flows_per_second)]
    flows_per_second: f64,
    /// One exporter for each value, which flushes that often; they speak v9, IPFIX and v5 in turn
    #[arg(long, value_delimiter = ',', default_values_t = Scenario::default().flush_seconds)]
    flush_seconds: Vec<u32>,
    /// How long an exporter lets a flow run before it reports on it
    #[arg(long, default_value = "30m", value_parser = humantime::parse_duration)]
    active_timeout: Duration,
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    let seconds = u32::try_from(args.duration.as_secs()).context("--duration is too long")?;
    let default_start = if args.out.is_some() {
        Scenario::default().start
    } else {
        clock::now().second() - i64::from(seconds)
    };
    let scenario = Scenario {
        seed: args.seed,
        start: args.start.unwrap_or(default_start),
        devices: args.devices,
        flows_per_second: args.flows_per_second,
        flush_seconds: args.flush_seconds.clone(),
        active_timeout_seconds: args.active_timeout.as_secs().try_into().unwrap_or(u32::MAX),
    };
    let traffic = Generator::new(&scenario)?.take(if args.live { usize::MAX } else { seconds as usize });
    let (datagrams, place) = match &args.out {
        Some(path) => {
            let datagrams = to_capture(traffic, seconds, path)
                .with_context(|| format!("cannot write {}", path.display()))?;
            (datagrams, path.display().to_string())
        }
        None => {
            let writer = FlowsWriter::open(&Cluster::connect(&config.kafka)?)?;
            writer.refuse_old_history(scenario.start.start(), &[])?;
            info!("writing synthetic traffic from {} on", scenario.start);
            (to_topic(traffic, &scenario, &writer)?, writer.topic().to_owned())
        }
    };
    println!("{datagrams} synthetic datagrams written to {place}");
    Ok(())
}

fn datagram(export: &Export) -> Datagram<'_> {
    Datagram {
        exporter: export.exporter.into(),
        received: export.received,
        payload: &export.payload,
        delivery: Default::default(),
    }
}

fn to_capture(
    traffic: impl Iterator<Item = (Second, Vec<Export>)>,
    seconds: u32,
    path: &Path,
) -> Result<u64> {
    let mut writer = CaptureWriter::create(path)?;
    let mut datagrams = 0;
    for export in
        progress_bar(seconds.into(), "generating").wrap_iter(traffic).flat_map(|(_, exports)| exports)
    {
        writer.write(datagram(&export))?;
        datagrams += 1;
    }
    writer.finish()?;
    Ok(datagrams)
}

/// Nothing is written before its time, so traffic that catches up with the clock goes on at its pace.
fn to_topic(
    traffic: impl Iterator<Item = (Second, Vec<Export>)>,
    scenario: &Scenario,
    writer: &FlowsWriter,
) -> Result<u64> {
    let shutdown = Shutdown::on_signals()?;
    let mut vouched = scenario.start.start();
    let mut reached = scenario.start.start();
    let mut datagrams = 0;
    let collector = format!("generate-{}", scenario.seed);
    let vouch = |writer: &FlowsWriter, from: Millis, to: Millis| {
        writer.heartbeat(&Heartbeat::Live { collector: collector.clone(), from, to }).map(|()| to)
    };
    vouch(writer, vouched, vouched)?;
    for (second, exports) in traffic.take_while(|_| !shutdown.requested()) {
        let is_live = second + 1 >= clock::now().second();
        let mut exports = exports.iter().peekable();
        while reached < (second + 1).start() {
            reached = reached + if is_live { LIVE_HEARTBEAT_MILLIS } else { Second::MILLIS };
            shutdown.sleep_until(reached);
            while let Some(export) = exports.next_if(|export| export.received < reached) {
                writer.datagram(datagram(export))?;
                datagrams += 1;
            }
            if is_live || reached - vouched >= HISTORY_HEARTBEAT_MILLIS {
                vouched = vouch(writer, vouched, reached)?;
            }
        }
    }
    vouch(writer, vouched, reached)?;
    writer.finish()?;
    Ok(datagrams)
}
