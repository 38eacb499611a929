//! Reads the output topics as any consumer would, and prints each forecast beside what then happened.
//!
//! Usage: watch BROKERS PREFIX [SECONDS]. The seconds count from the first live forecast.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use chrono::{DateTime, Utc};
use flowseer_schemas::messages::{DeviceForecast, DeviceStep, Rate, RateForecast, RateStep, Volume};
use flowseer_schemas::topics::Topic;
use flowseer_schemas::{Hour, Second};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message};

const STREAM: &str = "all";
const SHOWN_DEVICES: usize = 10;
/// Anything older is history that the pipeline is still catching up with.
const LIVE_SECONDS: i64 = 10;

#[derive(Default)]
struct Watch {
    /// The step furthest ahead, by the second that it is about.
    expected_rates: BTreeMap<Second, RateStep>,
    /// Topics have no order among them, so a count can be read before its forecast.
    waiting_rates: VecDeque<Rate>,
    /// Step 1, by the hour that it is about.
    expected_devices: BTreeMap<Hour, HashMap<Arc<str>, DeviceStep>>,
    volumes: BTreeMap<Hour, HashMap<Arc<str>, Volume>>,
    shown_hour: Option<Hour>,
    live_since: Option<Instant>,
}

fn now() -> Second {
    DateTime::<Utc>::from(SystemTime::now()).into()
}

impl Watch {
    fn rate(&mut self, rate: &Rate) {
        self.expected_rates = self.expected_rates.split_off(&rate.second);
        if now() - rate.second > LIVE_SECONDS {
            if rate.second.0 % (12 * Hour::SECONDS) == 0 {
                println!("catching up with the history: {}", rate.second);
            }
            return;
        }
        let Some(&RateStep { step, flows, low, high }) = self.expected_rates.get(&rate.second) else {
            return;
        };
        self.live_since.get_or_insert_with(Instant::now);
        self.show_newest_hour();
        let verdict = if (low..=high).contains(&(rate.flows as f64)) { "" } else { "  outside the interval" };
        println!(
            "{}  forecast {step} s ahead: {flows:5.1} flows ({low:5.1} to {high:5.1})   actual: {:3}{verdict}",
            rate.second, rate.flows
        );
    }

    fn show_newest_hour(&mut self) {
        let Some((&hour, volumes)) =
            self.volumes.last_key_value().filter(|(hour, _)| Some(**hour) > self.shown_hour)
        else {
            return;
        };
        // The close of an hour also brings the next forecasts; without them it has not all been read yet.
        let Some(expected) =
            self.expected_devices.get(&hour).filter(|_| self.expected_devices.contains_key(&(hour + 1)))
        else {
            return;
        };
        self.shown_hour = Some(hour);
        let right =
            expected.iter().filter(|(device, step)| step.active == volumes.contains_key(*device)).count();
        println!(
            "\nThe hour from {hour}: activity was forecast rightly for {right} of {} devices.",
            expected.len()
        );
        println!("{:<16}{:>12}{:>14}{:>16}", "device", "p(active)", "p(elephant)", "actual bytes");
        let mut likeliest: Vec<_> = expected.iter().collect();
        likeliest.sort_by(|a, b| b.1.p_elephant.total_cmp(&a.1.p_elephant));
        for (device, step) in likeliest.into_iter().take(SHOWN_DEVICES) {
            let (bytes, elephant) =
                volumes.get(device).map_or((0, false), |volume| (volume.bytes, volume.elephant));
            let verdict = if elephant { "  elephant" } else { "" };
            println!("{device:<16}{:>12.2}{:>14.2}{bytes:>16}{verdict}", step.p_active, step.p_elephant);
        }
        println!("\nIncoming flows per second:");
        self.volumes = self.volumes.split_off(&hour);
        self.expected_devices = self.expected_devices.split_off(&hour);
    }

    fn message(&mut self, topic: Topic, json: &[u8]) -> Result<()> {
        match topic {
            Topic::Volumes => {
                let volume: Volume = serde_json::from_slice(json)?;
                self.volumes.entry(volume.hour).or_default().insert(volume.device.clone(), volume);
            }
            Topic::DeviceForecasts => {
                let forecast: DeviceForecast = serde_json::from_slice(json)?;
                self.expected_devices
                    .entry(forecast.origin)
                    .or_default()
                    .insert(forecast.device, forecast.steps[0]);
            }
            Topic::RateForecasts => {
                let mut forecast: RateForecast = serde_json::from_slice(json)?;
                self.expected_rates.extend(forecast.steps.pop().map(|step| (forecast.valid_until - 1, step)));
            }
            _ => self.waiting_rates.push_back(serde_json::from_slice(json)?),
        }
        let forecast_until = self.expected_rates.keys().next_back().copied();
        while let Some(rate) = self.waiting_rates.pop_front_if(|rate| Some(rate.second) <= forecast_until) {
            self.rate(&rate);
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [brokers, prefix, rest @ ..] = &arguments[..] else { bail!("usage: watch BROKERS PREFIX [SECONDS]") };
    let limit = rest
        .first()
        .map(|seconds| seconds.parse().map(Duration::from_secs))
        .transpose()
        .context("SECONDS")?;

    let topics = [Topic::Volumes, Topic::DeviceForecasts, Topic::Rates, Topic::RateForecasts];
    let topics: HashMap<String, Topic> = topics.map(|topic| (topic.name(prefix), topic)).into();
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", format!("watch-{}", std::process::id()))
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "earliest")
        // Without this, output that a crashed worker took back would be read too.
        .set("isolation.level", "read_committed")
        .set("fetch.queue.backoff.ms", "10")
        .set("topic.metadata.refresh.interval.ms", "1000")
        .create()?;
    consumer.subscribe(&topics.keys().map(String::as_str).collect::<Vec<_>>())?;

    let mut watch = Watch::default();
    while watch.live_since.zip(limit).is_none_or(|(since, limit)| since.elapsed() < limit) {
        // The topics may not exist yet, and the client mends lost connections by itself.
        let Some(Ok(message)) = consumer.poll(Duration::from_millis(200)) else { continue };
        let topic = topics[message.topic()];
        let is_other_stream =
            matches!(topic, Topic::Rates | Topic::RateForecasts) && message.key() != Some(STREAM.as_bytes());
        // A message with no value is a tombstone: that device is no longer forecast.
        if let Some(json) = message.payload().filter(|_| !is_other_stream) {
            watch.message(topic, json)?;
        }
    }
    Ok(())
}
