//! Finds ONNX Runtime and the models: the starters inside the binary, or a folder of the user's.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flowseer_operators::devices::{DeviceForecaster, DeviceModels};
use flowseer_operators::inference::{Model, Placement, Runtime};
use flowseer_operators::rates::RateForecaster;
use flowseer_operators::settings::Settings;
use flowseer_schemas::contract::Task;
use tracing::{info, warn};

use crate::config::InferenceConfig;
use crate::service::metrics::METRICS;

fn starter(task: Task) -> &'static [u8] {
    match task {
        Task::Active => include_bytes!("../models/active.onnx"),
        Task::Elephant => include_bytes!("../models/elephant.onnx"),
        Task::Rates => include_bytes!("../models/rates.onnx"),
    }
}

pub struct Models {
    runtime: Runtime,
    folder: Option<PathBuf>,
}

impl Models {
    /// `folder` takes the place of the setting `inference.models`.
    pub fn open(config: &InferenceConfig, folder: Option<&Path>) -> Result<Self> {
        let from_environment =
            std::env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty()).map(PathBuf::from);
        let library =
            config.library.clone().or(from_environment).unwrap_or_else(|| "libonnxruntime.so".into());
        let runtime = Runtime::load(&library, config.provider).map_err(|error| {
            anyhow!("{error}. Point the setting `inference.library`, or ORT_DYLIB_PATH, at the libonnxruntime.so inside the `onnxruntime` wheel")
        })?;
        Ok(Self { runtime, folder: folder.map(Path::to_owned).or_else(|| config.models.clone()) })
    }

    pub fn device_forecaster(&self, settings: &Settings) -> Result<DeviceForecaster> {
        let (active, elephant) = (self.load(Task::Active)?, self.load(Task::Elephant)?);
        let in_force = settings.threshold.definitions();
        for model in [&active, &elephant] {
            if let Some(trained) = model.card.definitions.filter(|&trained| trained != in_force) {
                let mismatch = format!(
                    "model {} was trained under {trained:?}, and the `threshold` settings are {in_force:?}",
                    model.name
                );
                // The starters have to run under any settings, or nothing could write the series to train on.
                if self.folder.is_some() {
                    bail!(mismatch);
                }
                warn!("{mismatch}; check its scores in a backtest");
            }
        }
        Ok(DeviceForecaster::new(settings, DeviceModels { active, elephant })?)
    }

    pub fn rate_forecaster(&self, settings: &Settings) -> Result<RateForecaster> {
        Ok(RateForecaster::new(&settings.rates, self.load(Task::Rates)?)?)
    }

    fn load(&self, task: Task) -> Result<Model> {
        let (onnx, source) = match &self.folder {
            Some(folder) => {
                let path = folder.join(task.file_name());
                ensure!(path.exists(), "the model {} is missing", path.display());
                let onnx = std::fs::read(&path)
                    .with_context(|| format!("cannot read the model {}", path.display()))?;
                (Cow::Owned(onnx), path.display().to_string())
            }
            None => (starter(task).into(), format!("{} (built in)", task.file_name())),
        };
        let mut model = Model::load(&self.runtime, &onnx, task, &source)?;
        match &model.placement {
            Placement::Cuda => info!("model {} runs on provider cuda", model.name),
            Placement::Cpu { cuda_failure: None } => info!("model {} runs on provider cpu", model.name),
            Placement::Cpu { cuda_failure: Some(cause) } => {
                info!("model {} runs on provider cpu: {cause}", model.name)
            }
        }
        let provider = if model.placement == Placement::Cuda { "cuda" } else { "cpu" };
        METRICS.model.with_label_values(&[&*model.name, provider]).set(1.0);
        let seconds = METRICS.inference_seconds.with_label_values(&[&*model.name]);
        model.stopwatch = Some(Box::new(move || Box::new(seconds.start_timer())));
        Ok(model)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_starters_stay_within_two_megabytes() {
        assert!(
            [Task::Active, Task::Elephant, Task::Rates].map(|task| starter(task).len()).iter().sum::<usize>()
                <= 2_000_000
        );
    }
}
