//! Messages that cannot be used go to a topic of their own, with the reason.

use std::time::{Duration, Instant};

use flowseer_decoding::Fault;
use flowseer_decoding::datagram::{Abandoned, Datagram};
use flowseer_operators::aggregate;
use flowseer_operators::tally::Counter;
use flowseer_schemas::raw::RECEIVED_HEADER;
use flowseer_schemas::topics::Topic;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use tracing::warn;

use super::host::Outbox;
use flowseer_kafka::producer::{Outgoing, headers};

const MAX_VALUE_BYTES: usize = 900_000;
const MAX_KEY_BYTES: usize = 1_024;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct DeadLetters {
    last_warning: Option<Instant>,
}

impl DeadLetters {
    pub fn of_message(&mut self, message: &BorrowedMessage<'_>, reason: &str) -> Outgoing {
        let source = format!("{}/{}/{}", message.topic(), message.partition(), message.offset());
        self.warn(&source, reason);
        let start_of =
            |bytes: Option<&[u8]>, limit: usize| bytes.map(|bytes| bytes[..bytes.len().min(limit)].to_vec());
        let key = start_of(message.key(), MAX_KEY_BYTES);
        let value = start_of(message.payload(), MAX_VALUE_BYTES);
        Outgoing {
            headers: headers(&[("reason", reason), ("source", &source)]),
            ..Outgoing::new(Topic::DeadLetters, key, value)
        }
    }

    pub fn of_held_data(&mut self, Abandoned { exporter, received, payload, fault }: Abandoned) -> Outgoing {
        self.warn(&format!("a data set from {exporter}"), &fault.to_string());
        Outgoing {
            headers: headers(&[("reason", &fault.to_string()), (RECEIVED_HEADER, &received.0.to_string())]),
            ..Outgoing::new(Topic::DeadLetters, Some(exporter.to_string().into()), Some(payload))
        }
    }

    /// For a message that was held back, and turns out to be of no use.
    pub fn of_held_message(&mut self, message: aggregate::Message<'_>, fault: Fault) -> Option<Outgoing> {
        let aggregate::Message::Datagram(Datagram { exporter, received, payload, .. }) = message else {
            return None;
        };
        Some(self.of_held_data(Abandoned { exporter, received, payload: payload.to_vec(), fault }))
    }

    fn warn(&mut self, what: &str, reason: &str) {
        if self.last_warning.is_none_or(|warned| warned.elapsed() > WARNING_INTERVAL) {
            warn!("{what} goes to the dead-letter topic: {reason}");
            self.last_warning = Some(Instant::now());
        }
    }
}

pub fn set_aside(outbox: &mut Outbox, letter: Outgoing) {
    outbox.observed.tally.add(Counter::UndecodableMessages, 1);
    outbox.messages.push(letter);
}
