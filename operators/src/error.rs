use arrow::error::ArrowError;
use datafusion::error::DataFusionError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure that stops the work. Bad input is never one: it is set aside and counted.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("setting `{name}`: {problem}")]
    Setting { name: String, problem: String },
    #[error("{0}")]
    Runtime(String),
    #[error("model {model}: {problem}")]
    Model { model: String, problem: String },
    #[error(transparent)]
    Stored(#[from] flowseer_state::Error),
    #[error(transparent)]
    Query(#[from] DataFusionError),
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

impl Error {
    pub fn setting(name: impl Into<String>, problem: impl ToString) -> Self {
        Self::Setting { name: name.into(), problem: problem.to_string() }
    }
}
