//! A producer that waits when its queue is full, and does not let a failed delivery pass unnoticed.

use std::sync::OnceLock;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};

use super::Cluster;

/// How long a dead worker's open transaction can hold back readers, if no successor ends it sooner.
const TRANSACTION_TIMEOUT_MS: &str = "20000";

pub type Record<'a> = BaseRecord<'a, [u8], [u8]>;

#[derive(Default)]
pub struct Deliveries {
    first_failure: OnceLock<KafkaError>,
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.first_failure.get_or_init(|| error.clone());
        }
    }
}

pub struct Sender {
    pub producer: BaseProducer<Deliveries>,
}

impl Sender {
    pub fn new(cluster: &Cluster, transactional_id: Option<&str>) -> KafkaResult<Self> {
        let mut config = cluster.client();
        config
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random")
            .set("compression.type", "lz4")
            .set("queue.buffering.max.kbytes", "65536")
            .set("delivery.report.only.error", "true");
        match transactional_id {
            Some(id) => {
                config.set("transactional.id", id).set("transaction.timeout.ms", TRANSACTION_TIMEOUT_MS)
            }
            // A message given up on must not be followed by later ones, or history would have a hole.
            None => config.set("message.timeout.ms", "60000").set("enable.gapless.guarantee", "true"),
        };
        Ok(Self { producer: config.create_with_context(Deliveries::default())? })
    }

    pub fn send(&self, mut record: Record<'_>) -> KafkaResult<()> {
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), unsent)) => record = unsent,
                Err((error, _)) => return self.wait().and(Err(error)),
            }
            self.wait()?;
        }
    }

    /// Waits until all is delivered. The library's own flush would do so in steps of 100 ms.
    pub fn drain(&self) -> KafkaResult<()> {
        while self.producer.in_flight_count() > 0 {
            self.wait()?;
        }
        Ok(())
    }

    fn wait(&self) -> KafkaResult<()> {
        std::thread::sleep(Duration::from_millis(1));
        self.producer.poll(Duration::ZERO);
        self.producer.context().first_failure.get().cloned().map_or(Ok(()), Err)
    }
}
