//! The way from the sockets to Kafka. While Kafka is away, the producer's queue is the buffer.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicI64};

use anyhow::Result;
use flowseer_decoding::datagram::Datagram;
use flowseer_schemas::Millis;
use flowseer_schemas::raw::Heartbeat;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::Producer;
use tracing::{info, warn};

use crate::flows_topic::writer::FlowsWriter;

pub struct Buffer {
    pub writer: FlowsWriter,
    /// While it is above zero, all is dropped until fewer messages than this are queued. Taking whatever fits
    /// would leave thinned-out traffic, where this leaves one clean gap.
    resume_below: AtomicI32,
    last_loss: AtomicI64,
}

impl Buffer {
    pub fn new(writer: FlowsWriter) -> Self {
        Self { writer, resume_below: AtomicI32::new(0), last_loss: AtomicI64::new(0) }
    }

    /// Returns whether there was room.
    pub fn datagram(&self, datagram: Datagram<'_>) -> Result<bool> {
        self.offer(datagram.received, || self.writer.datagram(datagram))
    }

    /// Vouches for what lies between `from` and `to`, and after the last loss.
    pub fn vouch(&self, collector: &str, from: Millis, to: Millis) -> Result<()> {
        self.writer.sender.check()?;
        let resume_below = self.resume_below.load(SeqCst);
        if resume_below > 0 && self.queued() < resume_below {
            self.resume_below.store(0, SeqCst);
            info!("the buffer has room again");
        }
        let from = from.max(Millis(self.last_loss.load(SeqCst)) + 1);
        if from <= to {
            self.offer(to, || {
                self.writer.heartbeat(&Heartbeat::Live { collector: collector.to_owned(), from, to })
            })?;
        }
        Ok(())
    }

    pub fn note_loss(&self, time: Millis) {
        self.last_loss.fetch_max(time.0, SeqCst);
    }

    /// Receive time has stepped to `time`, so earlier losses mean nothing on the new clock.
    pub fn begin_anew(&self, time: Millis) {
        self.last_loss.store(time.0, SeqCst);
    }

    pub fn queued(&self) -> i32 {
        self.writer.sender.producer.in_flight_count()
    }

    fn offer(&self, time: Millis, send: impl FnOnce() -> Result<()>) -> Result<bool> {
        if self.resume_below.load(SeqCst) == 0 {
            let Err(error) = send() else { return Ok(true) };
            if error.downcast_ref() != Some(&KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull)) {
                return Err(error);
            }
            if self.resume_below.swap(self.queued() / 2 + 1, SeqCst) == 0 {
                warn!(
                    "Kafka is away or too slow, and `collect.buffer_megabytes` is used up: dropping datagrams"
                );
            }
        }
        self.note_loss(time);
        Ok(false)
    }
}
