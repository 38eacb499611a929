//! What the two seeding programs share.

use std::error::Error;
use std::num::NonZeroUsize;
use std::time::Duration;

use flowseer_kafka::state::{CHUNK_BYTES, slot_of};
use flowseer_operators::inference::{Model, Processor, Runtime};
use flowseer_schemas::Second;
use flowseer_schemas::contract::Task;
use flowseer_schemas::topics::Topic;
use flowseer_state::State;
use flowseer_state::sums::{Coverage, WatermarkUpdate};
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

/// Of the benchmarks' flows topic.
pub const PARTITIONS: u32 = 4;
const GRACE_SECONDS: i64 = 120;

pub fn model(file: &str, task: Task) -> Result<Model, Box<dyn Error>> {
    let runtime = Runtime::load(std::env::var("ORT_DYLIB_PATH")?.as_ref(), NonZeroUsize::MIN)?;
    Ok(Model::load(&runtime, Processor::Cpu, &std::fs::read(file)?, task, file)?)
}

/// Says that a partition was listened to for a window, and lets that close.
pub fn closing(partition: u32, start: Second, end: Second) -> WatermarkUpdate {
    WatermarkUpdate {
        partition,
        partitions: PARTITIONS,
        watermark: Some(end + GRACE_SECONDS),
        coverage: Coverage { heartbeats: vec![(start, end)], ..Coverage::default() },
        ..WatermarkUpdate::default()
    }
}

/// Writes the state under each of the prefixes, which are separated by commas.
pub fn write(brokers: &str, prefixes: &str, topic: Topic, state: &State) -> Result<(), Box<dyn Error>> {
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", brokers).set("compression.type", "lz4").create()?;
    let topics = Vec::from_iter(prefixes.split(',').map(|prefix| topic.name(prefix)));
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
