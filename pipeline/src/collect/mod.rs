//! `flowseer collect`: UDP datagrams into the flows topic, with heartbeats that vouch for the time it listened.

mod buffer;
mod receive_clock;
mod socket;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use flowseer_decoding::datagram::{Datagram, Delivery};
use flowseer_operators::networks::Networks;
use flowseer_operators::tally::Counter;
use flowseer_schemas::{Millis, Second};
use tracing::{info, warn};

use self::buffer::Buffer;
use self::receive_clock::ReceiveClock;
use self::socket::{Buffers, Socket, WANTED_BUFFER_BYTES};
use crate::config::Config;
use crate::flows_topic::writer::{FlowsWriter, METADATA_INTERVAL};
use crate::observed::Observed;
use crate::service::metrics::METRICS;
use crate::service::{Service, Task};
use flowseer_kafka::Cluster;
use flowseer_kafka::producer::Mode;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);
const POLL_TIMEOUT: Duration = Duration::from_millis(20);
/// At the end, how long it waits for Kafka to take the next message.
const FLUSH_PATIENCE: Duration = Duration::from_secs(20);
/// Kernel drops are a gap if the collector stood still for this long. Otherwise they are only counted.
const STALL_MILLIS: i64 = Second::MILLIS;
/// Standing still for this long is a gap even without drops, since those seconds would be published as silent.
const LONG_STALL_MILLIS: i64 = 5 * Second::MILLIS;

#[derive(clap::Args)]
pub struct Args {
    /// In place of the setting `collect.listen`
    #[arg(long, value_name = "ADDRESS:PORT", value_delimiter = ',')]
    listen: Vec<SocketAddr>,
}

/// One thread's sockets, one on each address.
struct Receiver {
    sockets: Vec<Socket>,
    /// All that it received before this time is in the buffer.
    handed_over: AtomicI64,
}

struct Collector<'a> {
    service: &'a Service,
    name: String,
    allowed: Networks,
    receivers: Vec<Receiver>,
    buffer: Buffer,
    clock: Mutex<ReceiveClock>,
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    let service = Service::start(&config.metrics)?;
    let settings = &config.collect;
    let mode = Mode::Collector { buffer_megabytes: settings.buffer_megabytes };
    let buffer = Buffer::new(FlowsWriter::with_mode(&Cluster::connect(&config.kafka)?, mode)?);
    let receivers =
        bind(if args.listen.is_empty() { &settings.listen } else { &args.listen }, settings.sockets)?;
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").context("cannot read the host's name")?;
    let name = format!("{}-{}", host.trim(), std::process::id());
    let collector = &Collector {
        service: &service,
        name,
        allowed: Networks::new(&settings.allowed),
        receivers,
        buffer,
        clock: Mutex::new(ReceiveClock::start()),
    };

    let mut tasks: Vec<Task<'_>> =
        vec![Box::new(|| collector.beat()), Box::new(|| collector.follow_partitions())];
    tasks.extend(
        collector.receivers.iter().map(|receiver| Box::new(move || collector.receive(receiver)) as Task<'_>),
    );
    let outcome = service.run(tasks).and(collector.flush());
    service.report();
    outcome
}

fn bind(addresses: &[SocketAddr], threads: usize) -> Result<Vec<Receiver>> {
    let mut receivers: Vec<_> =
        (0..threads).map(|_| Receiver { sockets: Vec::new(), handed_over: AtomicI64::new(0) }).collect();
    let mut bound = Vec::new();
    let mut buffer_bytes = 0;
    for &wanted in addresses {
        let cannot_listen = || format!("cannot listen on {wanted} (setting `collect.listen`)");
        // Alone at first: sharing a port with another program would silently give each a part of the exporters.
        let address = match Socket::bind(wanted, false) {
            Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) && addresses.len() > 1 => {
                warn!("not listening on {wanted}: {error}");
                continue;
            }
            alone => alone.with_context(cannot_listen)?.address()?,
        };
        for receiver in &mut receivers {
            let socket = Socket::bind(address, true).with_context(cannot_listen)?;
            buffer_bytes = socket.buffer_bytes()?;
            receiver.sockets.push(socket);
        }
        bound.push(address.to_string());
    }
    ensure!(!bound.is_empty(), "cannot listen on any address of `collect.listen`");
    if buffer_bytes < WANTED_BUFFER_BYTES {
        info!(
            "the kernel buffers {buffer_bytes} bytes a socket; if it drops datagrams, raise net.core.rmem_max to {WANTED_BUFFER_BYTES}"
        );
    }
    info!("listening on {}", bound.join(" "));
    Ok(receivers)
}

impl Collector<'_> {
    fn clock(&self) -> MutexGuard<'_, ReceiveClock> {
        self.clock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn receive(&self, receiver: &Receiver) -> Result<()> {
        let mut buffers = Buffers::default();
        let mut refused_before = false;
        let mut stop_by = None;
        loop {
            let mut observed = Observed::default();
            let mut outcome = Ok(());
            let ready = socket::ready(&receiver.sockets, POLL_TIMEOUT)?;
            let received = self.clock().now();
            let is_in_doubt = self.clock().is_in_doubt();
            for socket in ready {
                socket.receive(&mut buffers, |sender, payload| {
                    let datagram = Datagram {
                        exporter: sender.ip().into(),
                        received,
                        payload,
                        delivery: Delivery::from_port(sender.port()),
                    };
                    observed.tally.add(Counter::ReceivedDatagrams, 1);
                    if !self.allowed.contains(datagram.exporter) {
                        observed.tally.add(Counter::RefusedDatagrams, 1);
                        if !std::mem::replace(&mut refused_before, true) {
                            warn!("{} is not in `collect.allowed`", sender.ip());
                        }
                        return;
                    }
                    if is_in_doubt {
                        self.clock().witness(payload, received);
                    }
                    match self.buffer.datagram(datagram) {
                        Ok(had_room) => observed.tally.add(Counter::BufferDrops, (!had_room).into()),
                        Err(error) => outcome = Err(error),
                    }
                })?;
            }
            self.service.record(&observed);
            outcome?;
            receiver.handed_over.store(received.0, Ordering::SeqCst);
            // What the kernel still holds is taken too, unless more keeps coming.
            if self.service.shutdown.requested()
                && (observed.tally.get(Counter::ReceivedDatagrams) == 0
                    || received > *stop_by.get_or_insert(received + STALL_MILLIS))
            {
                return Ok(());
            }
        }
    }

    fn beat(&self) -> Result<()> {
        let mut vouched = self.clock().now();
        let mut kernel_drops = 0_u32;
        while !self.service.shutdown.requested() {
            self.service.shutdown.sleep(HEARTBEAT_INTERVAL);
            let handed_over =
                self.receivers.iter().map(|receiver| Millis(receiver.handed_over.load(Ordering::SeqCst)));
            let to = handed_over.min().unwrap_or_default();
            let mut sockets = self.receivers.iter().flat_map(|receiver| &receiver.sockets);
            let total = sockets
                .try_fold(0_u32, |total, socket| socket.drops().map(|drops| total.wrapping_add(drops)))?;
            let dropped = total.wrapping_sub(std::mem::replace(&mut kernel_drops, total));
            let mut observed = Observed::default();
            observed.tally.add(Counter::KernelDrops, dropped.into());
            self.service.record(&observed);

            let mut clock = self.clock();
            let now = clock.now();
            let has_stepped = clock.take_step();
            drop(clock);
            if has_stepped {
                self.buffer.begin_anew(now);
                vouched = now;
            } else if now - vouched > if dropped > 0 { STALL_MILLIS } else { LONG_STALL_MILLIS } {
                self.buffer.note_loss(now);
                vouched = now;
            }
            // Just after a step back, the receivers still show the old time.
            let to = to.min(now);
            self.buffer.vouch(&self.name, vouched, to)?;
            vouched = vouched.max(to);
            // It is ready while Kafka is away too, since what is not sent to it is lost.
            self.service.health.report("collect", true);
            METRICS.buffered_messages.with_label_values::<&str>(&[]).set(self.buffer.queued().into());
        }
        Ok(())
    }

    /// On a thread of its own, since asking waits while Kafka is away.
    fn follow_partitions(&self) -> Result<()> {
        while !self.service.shutdown.requested() {
            self.service.shutdown.sleep(METADATA_INTERVAL);
            if let Err(error) = self.buffer.writer.count_partitions(METADATA_INTERVAL) {
                warn!("Kafka does not answer, and {} messages are buffered: {error}", self.buffer.queued());
            }
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        let mut queued = self.buffer.queued();
        let mut moved = Instant::now();
        while queued > 0 {
            self.buffer.writer.sender.wait()?;
            // The client's own events come and go in that count, so only a new low is progress.
            let left = self.buffer.queued();
            if left < queued {
                (queued, moved) = (left, Instant::now());
            }
            ensure!(
                moved.elapsed() < FLUSH_PATIENCE,
                "Kafka is away, and {queued} buffered messages are lost"
            );
        }
        Ok(())
    }
}
