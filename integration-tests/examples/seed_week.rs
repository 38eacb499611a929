//! For a benchmark: gives the device lane a synthetic week's state, without the hours that forecasting it would take.
//!
//! Usage: seed_week BROKERS STATE_TOPIC,... MODEL UNIX_SECONDS, with one address a line as input. The week ends at that
//! time. Devices early in the list are active more often, and 28% of all are in any hour.

use std::error::Error;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use flowseer_decoding::Address;
use flowseer_operators::device::Device;
use flowseer_operators::devices::{DeviceForecaster, HourWindows};
use flowseer_operators::inference::{Model, Processor, Runtime};
use flowseer_operators::partial::{DeviceSums, Partial, Report, Share};
use flowseer_operators::settings::Settings;
use flowseer_schemas::contract::Task;
use flowseer_schemas::stored::{CHUNK_BYTES, Changes};
use flowseer_schemas::{Hour, Second};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

const PARTITIONS: u32 = 4;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, brokers, topics, model, end] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: seed_week BROKERS STATE_TOPIC,... MODEL UNIX_SECONDS".into());
    };
    let devices = std::io::stdin().lines().map(|line| Ok(Device::Prefix(line?.parse::<IpAddr>()?.into())));
    let devices: Vec<_> = devices.collect::<Result<_, Box<dyn Error>>>()?;
    let runtime = Runtime::load(std::env::var("ORT_DYLIB_PATH")?.as_ref(), NonZeroUsize::MIN)?;
    let model = Model::load(&runtime, Processor::Cpu, &std::fs::read(model)?, Task::Devices, model)?;
    let (settings, end, mut rng) =
        (Settings::default(), Second(end.parse()?).hour(), ChaCha8Rng::seed_from_u64(1));
    let (mut windows, mut forecaster) =
        (HourWindows::new(&settings), DeviceForecaster::new(&settings, model)?);
    forecaster.limit_to(end..end);

    for hour in (end.0 - 168..end.0).map(Hour) {
        for partition in 0..PARTITIONS {
            let mut shares = Vec::new();
            for (rank, device) in
                devices.iter().enumerate().skip(partition as usize).step_by(PARTITIONS as usize)
            {
                let weight = (devices.len() as f64 / (rank + 1) as f64).sqrt();
                if rng.random_bool((0.15 * weight).min(1.0)) {
                    let bytes = (weight * rng.random_range(7.0..16.0_f64).exp()) as u64;
                    shares.push((
                        device.clone(),
                        Share { bytes, unscaled: bytes, lowest_key: rng.random(), sent: true },
                    ));
                }
            }
            let passed = Some((hour + 1).first_second() + settings.devices.grace.as_secs() as i64);
            let mut report = Report { partition, partitions: PARTITIONS, passed, ..Report::default() };
            report.evidence.listened.insert(hour.first_second()..(hour + 1).first_second());
            let rows = vec![DeviceSums { close: hour, hour, exporter: Address::v4(partition + 1), shares }];
            windows.accept(Partial { rows, report }, &forecaster);
        }
        windows.close_next(&mut forecaster)?.ok_or("the hour did not close")?;
    }

    let mut changes = Changes::default();
    windows.save(&mut changes).and_then(|()| forecaster.save(&mut changes))?;
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", brokers).set("compression.type", "lz4").create()?;
    for (topic, (entry, value)) in
        topics.split(',').flat_map(|topic| changes.0.iter().map(move |change| (topic, change)))
    {
        for (index, piece) in value.as_deref().unwrap_or_default().chunks(CHUNK_BYTES).enumerate() {
            let key = format!("{entry}#{index}");
            producer.send(BaseRecord::to(topic).key(&key).payload(piece)).map_err(|(error, _)| error)?;
        }
        while producer.in_flight_count() > 64 {
            producer.poll(Duration::from_millis(1));
        }
    }
    Ok(producer.flush(Duration::from_secs(60))?)
}
