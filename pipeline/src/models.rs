//! Finds ONNX Runtime and the models: the starters inside the binary, a folder of the user's, or a deployment.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flowseer_operators::inference::{Model, Placement, Runtime};
use flowseer_operators::rates::RateModels;
use flowseer_operators::settings::Settings;
use flowseer_schemas::contract::Task;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use crate::config::InferenceConfig;
use crate::service::metrics::METRICS;

/// Of one lane's models together. They are held in memory and in the lane's state.
pub const MAX_BYTES: usize = 256 << 20;

/// One lane's model files, by name.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Files(pub Vec<(String, Vec<u8>)>);

fn starter(task: Task) -> &'static [u8] {
    match task {
        Task::Devices => include_bytes!("../models/devices.onnx"),
        Task::Rates => include_bytes!("../models/rates.onnx"),
    }
}

impl Files {
    /// With no folder, the starter.
    pub fn read(folder: Option<&Path>, task: Task) -> Result<Self> {
        let Some(folder) = folder else {
            return Ok(Self(vec![(task.file_name().to_owned(), starter(task).to_vec())]));
        };
        ensure!(
            folder.join(task.file_name()).exists(),
            "the model {} is missing",
            folder.join(task.file_name()).display()
        );
        let mut names = Vec::new();
        for entry in folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))? {
            names.extend(entry?.file_name().into_string().ok().filter(|name| task.has_file(name)));
        }
        names.sort();
        let bytes: u64 =
            names.iter().flat_map(|name| folder.join(name).metadata()).map(|file| file.len()).sum();
        ensure!(
            bytes <= MAX_BYTES as u64,
            "the {} models in {} take more than {MAX_BYTES} bytes",
            task.name(),
            folder.display()
        );
        let read = |name: String| {
            let onnx = std::fs::read(folder.join(&name))
                .with_context(|| format!("cannot read the model {}", folder.join(&name).display()))?;
            Ok((name, onnx))
        };
        names.into_iter().map(read).collect::<Result<_>>().map(Self)
    }
}

pub struct Models {
    runtime: Runtime,
    folder: Option<PathBuf>,
}

impl Models {
    pub fn open(config: &InferenceConfig) -> Result<Self> {
        let from_environment =
            std::env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty()).map(PathBuf::from);
        let library =
            config.library.clone().or(from_environment).unwrap_or_else(|| "libonnxruntime.so".into());
        let runtime = Runtime::load(&library, config.provider).map_err(|error| {
            anyhow!("{error}. Point the setting `inference.library`, or ORT_DYLIB_PATH, at the libonnxruntime.so inside the `onnxruntime` wheel")
        })?;
        Ok(Self { runtime, folder: config.models.clone() })
    }

    /// `folder` takes the place of the setting `inference.models`.
    pub fn read(&self, folder: Option<&Path>, task: Task) -> Result<Files> {
        Files::read(folder.or(self.folder.as_deref()), task)
    }

    pub fn devices(&self, files: &Files, settings: &Settings) -> Result<Model> {
        let Ok([model]) = <[_; 1]>::try_from(self.load(files, Task::Devices)?) else {
            bail!("there has to be exactly one device model")
        };
        model.require_steps("devices.steps", settings.devices.steps)?;
        let in_force = settings.threshold.definitions();
        if let Some(trained) = model.card.definitions.filter(|&trained| trained != in_force) {
            let mismatch = format!(
                "model {} was trained under {trained:?}, and the `threshold` settings are {in_force:?}",
                model.name
            );
            // The starter has to run under any settings, or nothing could write the series to train on.
            ensure!(files.0[0].1 == starter(Task::Devices), mismatch);
            warn!("{mismatch}; check its scores in a backtest");
        }
        announce(Task::Devices, std::slice::from_ref(&model));
        Ok(model)
    }

    pub fn rates(&self, files: &Files) -> Result<RateModels> {
        let models = RateModels::new(self.load(files, Task::Rates)?)?;
        announce(Task::Rates, models.all());
        Ok(models)
    }

    fn load(&self, files: &Files, task: Task) -> Result<Vec<Model>> {
        let load = |(name, onnx): &(String, Vec<u8>)| {
            let mut model = Model::load(&self.runtime, onnx, task, name)?;
            let seconds = METRICS.inference_seconds.with_label_values(&[task.name()]);
            model.stopwatch = Some(Box::new(move || Box::new(seconds.start_timer())));
            Ok(model)
        };
        files.0.iter().map(load).collect()
    }
}

/// Tells the log and the metrics that these are in use.
pub fn announce(task: Task, models: &[Model]) {
    let provider = |model: &Model| if model.placement == Placement::Cuda { "cuda" } else { "cpu" };
    for model in models {
        match &model.placement {
            Placement::Cpu { cuda_failure: Some(cause) } => {
                info!("model {} runs on provider cpu: {cause}", model.name)
            }
            _ => info!("model {} runs on provider {}", model.name, provider(model)),
        }
    }
    METRICS.models_in_use(
        task.name(),
        models.iter().map(|model| (model.name.to_string(), provider(model))).collect(),
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_starters_stay_within_two_megabytes() {
        assert!(Task::ALL.map(|task| starter(task).len()).iter().sum::<usize>() <= 2_000_000);
    }
}
