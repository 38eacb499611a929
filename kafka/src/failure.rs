//! What a failure of Kafka means for a worker.

use rdkafka::error::{KafkaError, RDKafkaErrorCode};

/// The client has already tried again for as long as it was allowed. After all but the last of these the worker
/// starts over from the last commit, with new clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Kafka is away or slow.
    Retriable,
    /// The transaction cannot succeed, and is aborted so that readers need not wait for it.
    Abortable,
    /// Another worker has taken over, or the producer is broken.
    Fatal,
    /// The commit may have happened, or may still happen. The next producer's start settles which.
    UnknownOutcome,
    /// Only a person can help.
    Permanent,
}

/// Marks the failure of a commit that the broker has not answered.
#[derive(Debug, thiserror::Error)]
#[error("the outcome of a commit is unknown")]
pub struct UnknownOutcome;

/// Marks a failure that is not Kafka's, and that starting over mends.
#[derive(Debug, thiserror::Error)]
#[error("the work since the last commit is dropped")]
pub struct StartOver;

pub fn code(error: &KafkaError) -> Option<RDKafkaErrorCode> {
    match error {
        KafkaError::Transaction(error) => Some(error.code()),
        KafkaError::AdminOp(code) => Some(*code),
        other => other.rdkafka_error_code(),
    }
}

pub fn is_unauthorised(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        code,
        TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | ClusterAuthorizationFailed
            | TransactionalIdAuthorizationFailed
    )
}

impl Failure {
    pub fn of(error: &anyhow::Error) -> Self {
        match error.downcast_ref().map_or(Self::Permanent, Self::of_kafka) {
            Self::Retriable if error.is::<UnknownOutcome>() => Self::UnknownOutcome,
            _ if error.is::<StartOver>() => Self::Abortable,
            failure => failure,
        }
    }

    pub fn of_kafka(error: &KafkaError) -> Self {
        use RDKafkaErrorCode::*;
        match (error, code(error)) {
            (
                _,
                None
                | Some(
                    InvalidTransactionTimeout
                    | InvalidSessionTimeout
                    | MessageSizeTooLarge
                    | UnsupportedFeature,
                ),
            ) => Self::Permanent,
            (_, Some(code)) if is_unauthorised(code) => Self::Permanent,
            (KafkaError::Transaction(error), _) if error.is_fatal() => Self::Fatal,
            (KafkaError::Transaction(error), _) if error.txn_requires_abort() => Self::Abortable,
            (KafkaError::MessageConsumptionFatal(_), _)
            | (_, Some(Fatal | Fenced | InvalidProducerEpoch | ProducerFenced)) => Self::Fatal,
            (KafkaError::MessageProduction(_), _) => Self::Abortable,
            _ => Self::Retriable,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Retriable => "retriable",
            Self::Abortable => "abortable",
            Self::Fatal => "fatal",
            Self::UnknownOutcome => "unknown_outcome",
            Self::Permanent => "permanent",
        }
    }
}
