//! For a benchmark: gives the device role a synthetic week's state, without the hours that forecasting it would take.
//!
//! Usage: seed_week BROKERS PREFIX,... MODEL UNIX_SECONDS, with one address a line as input. The week ends at that
//! time. Devices early in the list are active more often, and 28% of all are in any hour.

use std::error::Error;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use flowseer_kafka::state::{CHUNK_BYTES, slot_of};
use flowseer_operators::inference::{Model, Processor, Runtime};
use flowseer_operators::settings::Settings;
use flowseer_operators::stage::{DeviceStage, Stage};
use flowseer_schemas::contract::Task;
use flowseer_schemas::topics::Topic;
use flowseer_schemas::{Address, Device, Hour, SHARDS, Second};
use flowseer_state::sums::{Coverage, DeviceBytes, DeviceSums, Point, PointSums, Side, WatermarkUpdate};
use flowseer_state::{Changes, State};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

const PARTITIONS: u32 = 4;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, brokers, prefixes, model, end] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: seed_week BROKERS PREFIX,... MODEL UNIX_SECONDS".into());
    };
    let devices = std::io::stdin().lines().map(|line| Ok(Device::Prefix(line?.parse::<IpAddr>()?.into())));
    let devices: Vec<_> = devices.collect::<Result<_, Box<dyn Error>>>()?;
    let runtime = Runtime::load(std::env::var("ORT_DYLIB_PATH")?.as_ref(), NonZeroUsize::MIN)?;
    let model = Model::load(&runtime, Processor::Cpu, &std::fs::read(model)?, Task::Devices, model)?;
    let mut settings = Settings::default();
    settings.devices.max_tracked = settings.devices.max_tracked.max(2 * devices.len());
    let end = Second(end.parse()?).hour();
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut stage = DeviceStage::new(&settings, model)?;
    stage.limit_to(end..end, 0);

    let mut state = State::new();
    for hour in (end.0 - 168..end.0).map(Hour) {
        for partition in 0..PARTITIONS {
            let point = Point { exporter: Address::v4(partition + 1), process: 0, side: Side::Ingress };
            let mut shards = vec![
                PointSums {
                    close: hour,
                    check: hour.first_five_minutes(),
                    hour,
                    point,
                    devices: Vec::new(),
                    sample: Vec::new()
                };
                SHARDS
            ];
            for (rank, device) in
                devices.iter().enumerate().skip(partition as usize).step_by(PARTITIONS as usize)
            {
                let weight = (devices.len() as f64 / (rank + 1) as f64).sqrt();
                if rng.random_bool((0.15 * weight).min(1.0)) {
                    let bytes = (weight * rng.random_range(7.0..16.0_f64).exp()) as u64;
                    let bytes =
                        DeviceBytes { bytes: [bytes / 4, bytes - bytes / 4], lowest_hash: rng.random() };
                    shards[device.shard()].devices.push((device.clone(), bytes));
                }
            }
            let update = WatermarkUpdate {
                partition,
                partitions: PARTITIONS,
                watermark: Some((hour + 1).first_second() + settings.devices.grace.as_secs() as i64),
                coverage: Coverage {
                    heartbeats: vec![(hour.first_second(), (hour + 1).first_second())],
                    ..Coverage::default()
                },
                ..WatermarkUpdate::default()
            };
            for (shard, sums) in shards.into_iter().enumerate() {
                stage.accept(
                    shard,
                    DeviceSums {
                        points: vec![sums],
                        hours: [(hour, hour)].into(),
                        outages: Vec::new(),
                        updates: vec![update.clone()],
                    },
                );
            }
        }
        stage.close_next()?.ok_or("the hour did not close")?;
        let mut changes = Changes::default();
        stage.save(&mut changes)?;
        changes.apply_to(&mut state);
    }

    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", brokers).set("compression.type", "lz4").create()?;
    let topics = Vec::from_iter(prefixes.split(',').map(|prefix| Topic::DeviceState.name(prefix)));
    for (topic, (entry, value)) in
        topics.iter().flat_map(|topic| state.iter().map(move |entry| (topic, entry)))
    {
        for (index, piece) in value.chunks(CHUNK_BYTES).enumerate() {
            let key = format!("{entry}#{index}");
            let record = BaseRecord::to(topic).key(&key).payload(piece).partition(slot_of(entry) as i32);
            producer.send(record).map_err(|(error, _)| error)?;
        }
        while producer.in_flight_count() > 64 {
            producer.poll(Duration::from_millis(1));
        }
    }
    Ok(producer.flush(Duration::from_secs(60))?)
}
