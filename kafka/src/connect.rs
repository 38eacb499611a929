//! The first contact with the cluster, which turns a failure into one error with its cause.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use rdkafka::ClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use crate::{Cluster, KafkaConfig};

const ATTEMPT: Duration = Duration::from_millis(500);

/// A request only times out. Why is told to the client's context.
#[derive(Default)]
struct Complaint(Mutex<Option<(Option<RDKafkaErrorCode>, String)>>);

impl ClientContext for Complaint {
    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if code != Some(RDKafkaErrorCode::AllBrokersDown)
            && !kept.as_ref().is_some_and(|(code, _)| is_refusal(*code))
        {
            *kept = Some((code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for Complaint {}

fn is_refusal(code: Option<RDKafkaErrorCode>) -> bool {
    matches!(code, Some(RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL))
}

impl Cluster {
    pub fn connect(config: &KafkaConfig) -> Result<Self> {
        let mut cluster =
            Self { config: config.clone(), properties: config.client_properties()?, brokers: 0 };
        let probe: BaseConsumer<_> =
            cluster.client(&[]).create_with_context(Complaint::default()).map_err(|error| match error {
                // The library's own message ends with the value, which may be a secret.
                KafkaError::ClientConfig(_, problem, key, value) => {
                    anyhow!(
                        "setting `kafka.client`, {key}: {}",
                        problem.replace(&format!("\"{value}\""), "(hidden)")
                    )
                }
                other => anyhow!("the settings under `kafka` cannot be used: {other}"),
            })?;
        let started = Instant::now();
        let brokers = &config.brokers;
        loop {
            if let Ok(metadata) = probe.fetch_metadata(None, ATTEMPT.max(started.elapsed())) {
                cluster.brokers = metadata.brokers().len();
                return Ok(cluster);
            }
            while probe.poll(Duration::from_millis(10)).is_some() {}
            match probe.context().0.lock().unwrap_or_else(PoisonError::into_inner).clone() {
                Some((Some(RDKafkaErrorCode::Authentication), reason)) => {
                    bail!("Kafka at {brokers} refused the login (settings `kafka.sasl`): {reason}")
                }
                Some((Some(RDKafkaErrorCode::SSL), reason)) => {
                    bail!("TLS with Kafka at {brokers} failed (settings `kafka.tls`): {reason}")
                }
                complaint if started.elapsed() >= config.connect_timeout => {
                    let reason = complaint.map_or("it does not answer".to_owned(), |(_, reason)| reason);
                    bail!(
                        "cannot reach Kafka at {brokers} (settings `kafka.brokers`, `kafka.tls`, `kafka.sasl`): {reason}"
                    )
                }
                _ => {}
            }
        }
    }
}
