//! Which models a role with one active worker has in force: the configured ones, or those of the last deployment
//! that works.

use std::sync::Arc;

use anyhow::{Result, ensure};
use flowseer_kafka::failure::StartOver;
use flowseer_operators::forecast::RateForecaster;
use flowseer_operators::settings::Settings;
use flowseer_operators::stage::LoadStage;
use flowseer_schemas::contract::Task;
use flowseer_state::models::{Files, IN_FORCE};
use flowseer_state::{Changes, State};

use crate::models::{Models, announce};

pub trait Forecaster {
    /// Changes nothing if it fails.
    fn install(&mut self, models: &Models, files: &Files, settings: &Settings) -> Result<()>;
}

impl Forecaster for RateForecaster {
    fn install(&mut self, models: &Models, files: &Files, settings: &Settings) -> Result<()> {
        // Loading has announced the new ones.
        Ok(self
            .replace_models(models.rates(files, settings)?)
            .inspect_err(|_| announce(Task::Rates, self.models()))?)
    }
}

impl Forecaster for LoadStage {
    fn install(&mut self, models: &Models, files: &Files, settings: &Settings) -> Result<()> {
        self.model = models.loads(files, settings)?;
        Ok(())
    }
}

pub struct ModelsInForce {
    models: Arc<Models>,
    settings: Settings,
    configured: Files,
    deployed: Files,
    has_changed: bool,
    /// They passed their trial, and failed on real input.
    condemned: Option<Files>,
}

impl ModelsInForce {
    /// The forecaster begins with the `configured` files.
    pub fn new(settings: &Settings, models: Arc<Models>, configured: Files) -> Self {
        Self {
            models,
            settings: settings.clone(),
            configured,
            deployed: Files::default(),
            has_changed: false,
            condemned: None,
        }
    }

    /// Puts the files to work, or else changes nothing.
    pub fn deploy(&mut self, files: Files, forecaster: &mut impl Forecaster) -> Result<()> {
        ensure!(self.condemned.as_ref() != Some(&files), "they have failed on real input");
        if files != self.deployed {
            forecaster.install(
                &self.models,
                if files.0.is_empty() { &self.configured } else { &files },
                &self.settings,
            )?;
            self.deployed = files;
        }
        self.has_changed = true;
        Ok(())
    }

    /// Returns why the stored models are refused, if they are.
    pub fn restore(
        &mut self,
        state: &State,
        forecaster: &mut impl Forecaster,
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
