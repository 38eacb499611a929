//! Which rate models are in force: the configured ones, or those of the last deployment that works.

use std::sync::Arc;

use anyhow::{Result, ensure};
use flowseer_kafka::failure::StartOver;
use flowseer_operators::forecast::{RateForecaster, RateModels};
use flowseer_operators::settings::Settings;
use flowseer_schemas::contract::Task;
use flowseer_state::models::{Files, IN_FORCE};
use flowseer_state::{Changes, State};

use crate::models::{Models, announce};

pub struct RateModelsInForce {
    models: Arc<Models>,
    settings: Settings,
    configured: Files,
    deployed: Files,
    has_changed: bool,
    /// They passed their trial, and failed on real input.
    condemned: Option<Files>,
}

impl RateModelsInForce {
    pub fn new(settings: &Settings, models: Arc<Models>) -> Result<(Self, RateModels)> {
        let configured = models.read(None, Task::Rates)?;
        let loaded = models.rates(&configured, settings)?;
        Ok((
            Self {
                models,
                settings: settings.clone(),
                configured,
                deployed: Files::default(),
                has_changed: false,
                condemned: None,
            },
            loaded,
        ))
    }

    /// Puts the files to work, or else changes nothing.
    pub fn deploy(&mut self, files: Files, forecaster: &mut RateForecaster) -> Result<()> {
        ensure!(self.condemned.as_ref() != Some(&files), "they have failed on real input");
        if files != self.deployed {
            let loaded = self
                .models
                .rates(if files.0.is_empty() { &self.configured } else { &files }, &self.settings)?;
            // Loading has announced the new ones.
            forecaster.replace_models(loaded).inspect_err(|_| announce(Task::Rates, forecaster.models()))?;
            self.deployed = files;
        }
        self.has_changed = true;
        Ok(())
    }

    /// Returns why the stored models are refused, if they are.
    pub fn restore(
        &mut self,
        state: &State,
        forecaster: &mut RateForecaster,
    ) -> Result<Option<anyhow::Error>> {
        let stored = flowseer_state::get(state, IN_FORCE)?;
        // Models that only fail to load stay stored, since the cause may be this worker's settings or its GPU.
        let is_condemned = self.condemned.as_ref() == Some(&stored);
        let refusal = self.deploy(stored, forecaster).err();
        if refusal.is_some() {
            self.deploy(Files::default(), forecaster)?;
        }
        self.has_changed = is_condemned;
        Ok(refusal)
    }

    /// A deployed model that fails at work is dropped, and the role starts over without it.
    pub fn blame(&mut self, error: flowseer_operators::Error) -> anyhow::Error {
        if matches!(error, flowseer_operators::Error::Model { .. }) && !self.deployed.0.is_empty() {
            self.condemned = Some(self.deployed.clone());
            return anyhow::Error::from(error).context(StartOver);
        }
        error.into()
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        if std::mem::take(&mut self.has_changed) {
            changes.put(IN_FORCE, &self.deployed)?;
        }
        Ok(())
    }
}
