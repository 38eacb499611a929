//! `flowseer produce`: recorded flows into the flows topic, under their own receive times.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use flowseer_operators::netflow::Datagram;
use tracing::warn;

use crate::clock::{self, Shutdown};
use crate::config::Config;
use crate::files::recording::{Event, Recording};
use crate::kafka::Cluster;
use crate::kafka::flows::FlowsWriter;

#[derive(clap::Args)]
pub struct Args {
    /// Captures of NetFlow or IPFIX datagrams, in any order
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Keep the recording's pace, times this factor [default: as fast as possible]
    #[arg(long, value_name = "FACTOR")]
    speed: Option<f64>,
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    ensure!(args.speed.is_none_or(|speed| speed >= 0.001), "--speed must be at least 0.001");
    let mut recording = Recording::open(&args.files)?;
    let mut writer = FlowsWriter::open(&Cluster::connect(&config.kafka)?)?;
    let shutdown = Shutdown::on_signals()?;
    let max_skew = config.settings().flows.max_clock_skew.as_millis() as i64;

    let (mut started, mut datagrams, mut unreadable) = (None, 0_u64, 0_u64);
    while let Some(event) = recording.next()? {
        let (packet, heartbeat) = match event {
            Event::Datagram { packet, heartbeat } => (packet, heartbeat),
            Event::NotUdp => continue,
            Event::Unreadable(rejected) => {
                unreadable += 1;
                if unreadable <= 10 {
                    warn!("{rejected}");
                }
                continue;
            }
        };
        let datagram @ Datagram { received, .. } = packet.datagram();
        if started.is_none() {
            writer.refuse_old_history(received, Some(datagram.payload))?;
        }
        let (since, first) = *started.get_or_insert_with(|| (Instant::now(), received));
        if let Some(speed) = args.speed {
            let due = Duration::from_secs_f64((received - first).max(0) as f64 / 1e3 / speed);
            shutdown.sleep(due.saturating_sub(since.elapsed()));
        }
        if shutdown.requested() || received - clock::now() > max_skew {
            writer.finish()?;
            let cause = if shutdown.requested() { "interrupted" } else { "the recording lies in the future" };
            bail!("{cause} at {received}; the {datagrams} datagrams before that are in the topic");
        }
        if let Some(heartbeat) = heartbeat {
            writer.heartbeat(&heartbeat)?;
        }
        writer.datagram(datagram)?;
        datagrams += 1;
    }
    writer.finish()?;
    ensure!(datagrams > 0, "the input holds no UDP datagram");
    println!("{datagrams} datagrams written to {}; {unreadable} packets could not be read", writer.topic());
    Ok(())
}
