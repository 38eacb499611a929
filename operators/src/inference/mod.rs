//! Runs models that meet the contract through ONNX Runtime, which is loaded when the program starts.

mod model;

use std::fmt;
use std::path::Path;

use ort::environment::{self, Environment};
use ort::ep;
use ort::logging::LogLevel;
use ort::session::Session;
use ort::session::builder::SessionBuilder;
use serde::{Deserialize, Serialize};

pub use self::model::{HourlyContext, Model, RateOutput};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provider {
    #[default]
    Auto,
    Cuda,
    Cpu,
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Cuda => "cuda",
            Self::Cpu => "cpu",
        })
    }
}

/// ONNX Runtime allows one of these in a process.
pub struct Runtime {
    environment: Environment,
    provider: Provider,
}

impl Runtime {
    pub fn load(library: &Path, provider: Provider) -> Result<Self> {
        let failed = |error: String| Error::Runtime(format!("cannot load ONNX Runtime: {error}"));
        let builder = environment::init_from(library).map_err(|error| match error {
            ort::LoadDynamicError::Dlopen { error, .. } => failed(
                std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string),
            ),
            other => failed(other.to_string()),
        })?;
        let environment = builder.with_telemetry(false).build().map_err(|error| failed(error.to_string()))?;
        // Failures come back as errors; its own log would say each a second time.
        environment.set_log_level(LogLevel::Fatal);
        Ok(Self { environment, provider })
    }

    fn builder(&self) -> ort::Result<SessionBuilder> {
        // The models are small and the lanes have a thread each, so a pool would only spin.
        Ok(Session::builder(&self.environment)?.with_intra_threads(1)?)
    }

    fn cuda_session(&self, onnx: &[u8]) -> ort::Result<Session> {
        // TF32 would move results by about 1e-3, and a replay on a CPU has to match within 1e-5.
        let cuda = ep::CUDA::default().with_tf32(false).build().error_on_failure();
        self.builder()?.with_execution_providers([cuda])?.commit_from_memory(onnx)
    }

    fn session(&self, onnx: &[u8]) -> Result<(Session, Placement), String> {
        // The CPU goes first, so that a bad file is not blamed on the GPU.
        let on_cpu = self.builder().and_then(|mut builder| builder.commit_from_memory(onnx));
        let on_cpu = on_cpu.map_err(|error| format!("ONNX Runtime cannot read it: {error}"))?;
        if self.provider == Provider::Cpu {
            return Ok((on_cpu, Placement::Cpu { cuda_failure: None }));
        }
        match self.cuda_session(onnx).map_err(|error| explain_cuda_failure(error.message())) {
            Ok(on_cuda) => Ok((on_cuda, Placement::Cuda)),
            Err(cause) if self.provider == Provider::Auto => {
                Ok((on_cpu, Placement::Cpu { cuda_failure: Some(cause) }))
            }
            Err(cause) => Err(format!("`inference.provider` is \"cuda\", but {cause}")),
        }
    }
}

fn explain_cuda_failure(message: &str) -> String {
    if message.contains("not enabled in this build") {
        "this ONNX Runtime library is built without CUDA (the onnxruntime-gpu wheel has it)".to_owned()
    } else {
        format!("CUDA cannot be used: {}", message.split_whitespace().collect::<Vec<_>>().join(" "))
    }
}

/// Where a model really runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placement {
    Cuda,
    Cpu { cuda_failure: Option<String> },
}
