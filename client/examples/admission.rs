//! An admission controller. It reads a device's name on each line of its input, and answers with a line of JSON:
//! admit, throttle or defer for the present hour, and why.

use std::collections::HashMap;
use std::io::BufRead;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use flowseer_client::schemas::admission::{Decision, Plan, Queue, expected_bytes};
use flowseer_client::schemas::{Hour, Second};
use flowseer_client::{Answer, Client, ClientConfig, Forecast};
use serde_json::json;

/// The queue is formed anew this often, so that it takes in an hour's forecasts as they arrive.
const REPLAN_INTERVAL: Duration = Duration::from_secs(1);
const LOAD_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Fallback {
    Admit,
    Defer,
}

#[derive(Parser)]
struct Args {
    /// In bytes an hour, of all devices' volumes together
    #[arg(long)]
    capacity: u64,
    /// Reserve this share more than is expected; a backtest's report shows what each margin costs
    #[arg(long, default_value_t = 0.0, allow_negative_numbers = true)]
    margin: f64,
    /// What a device with no fresh forecast gets. By default an outage of flowseer blocks no traffic
    #[arg(long, default_value = "admit")]
    fallback: Fallback,
    #[arg(long, env = "FLOWSEER_KAFKA__BROKERS", default_value = "localhost:9092")]
    brokers: String,
    #[arg(long, env = "FLOWSEER_KAFKA__PREFIX", default_value = "flowseer")]
    prefix: String,
}

struct Schedule {
    made: Instant,
    hour: Hour,
    places: HashMap<Arc<str>, usize>,
    queue: Queue,
    plan: Plan,
}

impl Schedule {
    fn new(client: &Client, args: &Args, now: Second) -> Self {
        let mut expected: HashMap<_, _> = (client.devices.view().all())
            .filter_map(|forecast| Some((forecast.device.clone(), expected_bytes(forecast.step_at(now)?))))
            .collect();
        // What a device has moved already says more than its forecast.
        expected.extend(
            client.overruns.view().in_hour(now.hour()).map(|overrun| (overrun.device.clone(), overrun.bytes)),
        );
        let mut expected = Vec::from_iter(expected.into_iter().map(|(device, bytes)| (bytes, device)));
        expected.sort_unstable();
        let queue = Queue::new(expected.iter().map(|&(bytes, _)| bytes));
        let places = expected.into_iter().enumerate().map(|(place, (_, device))| (device, place)).collect();
        let plan = queue.plan(args.capacity, args.margin);
        Self { made: Instant::now(), hour: now.hour(), places, queue, plan }
    }

    fn decide(&self, place: usize) -> (Decision, String) {
        let ahead = self.queue.ahead_of(place);
        let decision = self.plan.decide(place);
        let outcome = match decision {
            Decision::Admit => "that fits",
            Decision::Throttle(_) => "only a part of it fits",
            Decision::Defer => "no room is left",
        };
        let own = self.queue.ahead_of(place + 1) - ahead;
        (decision, format!("{own} bytes are expected of it and {ahead} of smaller devices; {outcome}"))
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    ensure!(args.margin >= -1.0, "--margin must be at least -1");
    let client = Client::connect(ClientConfig::new().set("bootstrap.servers", &args.brokers), &args.prefix)?;
    let started = Instant::now();
    while !(client.devices.is_loaded() && client.overruns.is_loaded())
        && client.devices.status().problem.or(client.overruns.status().problem).is_none()
        && started.elapsed() < LOAD_PATIENCE
    {
        std::thread::sleep(Duration::from_millis(20));
    }

    let mut schedule = Schedule::new(&client, &args, flowseer_client::now());
    for line in std::io::stdin().lock().split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        let now = flowseer_client::now();
        let device = line.trim();
        let without = match client.device(device, now) {
            Answer::Fresh(_) => None,
            _ if client.overrun(device, now).is_some() => None,
            Answer::Stale(forecast) => Some(format!("its forecast ran out at {}", forecast.valid_until)),
            Answer::Unknown => Some("it has no forecast".to_owned()),
            Answer::Loading => {
                Some(client.devices.status().problem.unwrap_or("the forecasts are loading".to_owned()))
            }
        };
        let is_old = schedule.made.elapsed() > REPLAN_INTERVAL || schedule.hour != now.hour();
        if without.is_none() && (is_old || !schedule.places.contains_key(device)) {
            schedule = Schedule::new(&client, &args, now);
        }
        let planned =
            schedule.places.get(device).filter(|_| without.is_none()).map(|&place| schedule.decide(place));
        let is_fallback = planned.is_none();
        let (decision, reason) = planned.unwrap_or_else(|| {
            let decision =
                if matches!(args.fallback, Fallback::Admit) { Decision::Admit } else { Decision::Defer };
            (decision, without.unwrap_or("its forecast has just been withdrawn".to_owned()))
        });
        let (decision, bytes) = match decision {
            Decision::Admit => ("admit", None),
            Decision::Throttle(bytes) => ("throttle", Some(bytes)),
            Decision::Defer => ("defer", None),
        };
        println!(
            "{}",
            json!({"device": device, "decision": decision, "bytes": bytes, "fallback": is_fallback, "reason": reason})
        );
    }
    Ok(())
}
