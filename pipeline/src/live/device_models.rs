//! Which device model forecasts at which close, on every worker.
//!
//! The first shard's worker schedules each deployment for a close, and numbers them in generations. It broadcasts a
//! generation's files before its part in that close, which names the generation. So all shards change together.

use std::sync::Arc;

use anyhow::{Result, ensure};
use flowseer_kafka::failure::StartOver;
use flowseer_operators::Error;
use flowseer_operators::inference::Model;
use flowseer_operators::settings::Settings;
use flowseer_operators::stage::DeviceModels;
use flowseer_schemas::Hour;
use flowseer_schemas::contract::Task;
use flowseer_state::models::{Files, Generation, SCHEDULE, Schedule};
use flowseer_state::{Changes, State};

use super::deployment::Inbox;
use super::host::Outbox;
use crate::models::Models;

pub const BROADCAST_PREFIX: &str = "models/";

pub struct ScheduledModels {
    models: Arc<Models>,
    settings: Settings,
    configured: Files,
    /// The model, and the deployed files that it stands for. For files that are refused it is the configured one.
    loaded: (Files, Model),
    /// They passed their trial, and failed on real input.
    condemned: Option<Files>,
    /// The last two, since a worker can be one close behind the first shard. Each is at its number's parity.
    generations: [Generation; 2],
    /// Only the first shard's worker has any.
    schedule: Schedule,
    is_schedule_saved: bool,
    outgoing: Changes,
    pub inbox: Inbox,
}

impl ScheduledModels {
    pub fn new(settings: &Settings, models: Arc<Models>) -> Result<Self> {
        let configured = models.read(None, Task::Devices)?;
        Ok(Self {
            loaded: (Files::default(), models.devices(&configured, settings)?),
            models,
            settings: settings.clone(),
            configured,
            condemned: None,
            generations: Default::default(),
            schedule: Schedule::default(),
            is_schedule_saved: true,
            outgoing: Changes::default(),
            inbox: Inbox::restore(Task::Devices, &State::new())?,
        })
    }

    pub fn restore(&mut self, state: &State) -> Result<()> {
        self.inbox = Inbox::restore(Task::Devices, state)?;
        self.schedule = flowseer_state::get(state, SCHEDULE)?;
        self.is_schedule_saved = true;
        self.outgoing = Changes::default();
        self.generations = Default::default();
        self.hear(self.schedule.current.clone());
        // Models that only fail to load stay scheduled, since the cause may be this worker's settings or its GPU.
        if self.schedule.upcoming.is_empty() && self.condemned.as_ref() == Some(&self.schedule.current.files)
        {
            self.schedule_from(Hour::ALL.start, Files::default());
        }
        Ok(())
    }

    pub fn hear(&mut self, generation: Generation) {
        let known = &mut self.generations[generation.number as usize % 2];
        if generation.number > known.number {
            *known = generation;
        }
    }

    /// Loads what the next close is likely to need, so that it shows in the log and the metrics now.
    pub fn load_newest(&mut self) -> Result<()> {
        let newest =
            self.generations.iter().max_by_key(|generation| generation.number).map(|newest| &newest.files);
        match self.schedule.upcoming.last().map(|(_, files)| files).or(newest) {
            Some(files) if *files != self.loaded.0 => self.load_or_fall_back(files.clone()),
            _ => Ok(()),
        }
    }

    fn load(&mut self, files: &Files) -> Result<()> {
        ensure!(self.condemned.as_ref() != Some(files), "they have failed on real input");
        let model =
            self.models.devices(if files.0.is_empty() { &self.configured } else { files }, &self.settings)?;
        self.loaded = (files.clone(), model);
        Ok(())
    }

    fn load_or_fall_back(&mut self, files: Files) -> Result<()> {
        if let Err(error) = self.load(&files) {
            self.inbox.refuse("configured", &error);
            self.load(&Files::default())?;
            self.loaded.0 = files;
        }
        Ok(())
    }

    /// Schedules a deployment that has arrived whole for the close of `hour`, if it passes its trial.
    pub fn take_deployment(&mut self, hour: Hour) -> Result<()> {
        let mut inbox = std::mem::replace(&mut self.inbox, Inbox::restore(Task::Devices, &State::new())?);
        inbox.deliver(|files| self.load(&files).map(|()| self.schedule_from(hour, files)));
        self.inbox = inbox;
        Ok(())
    }

    pub fn schedule_from(&mut self, hour: Hour, files: Files) {
        self.schedule.upcoming.retain(|&(earlier, _)| earlier < hour);
        self.schedule.upcoming.push((hour, files));
        self.is_schedule_saved = false;
    }

    /// A deployed model that fails at work is dropped, and the role starts over without it.
    pub fn blame(&mut self, error: Error) -> anyhow::Error {
        let deployed = &self.loaded.0;
        if matches!(error, Error::Model { .. })
            && !deployed.0.is_empty()
            && self.condemned.as_ref() != Some(deployed)
        {
            self.condemned = Some(deployed.clone());
            return match self.load(&Files::default()) {
                Ok(()) => anyhow::Error::from(error).context(StartOver),
                Err(error) => error,
            };
        }
        error.into()
    }

    /// Call this before the contributions to a close are broadcast.
    pub fn report(&mut self, outbox: &mut Outbox) {
        outbox.broadcast.0.append(&mut self.outgoing.0);
        self.inbox.report(outbox);
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        if !std::mem::replace(&mut self.is_schedule_saved, true) {
            changes.put(SCHEDULE, &self.schedule)?;
        }
        self.inbox.save(changes)
    }
}

impl DeviceModels for ScheduledModels {
    fn generation_at(&mut self, close: Hour) -> Result<u64, Error> {
        let due = self.schedule.upcoming.partition_point(|&(hour, _)| hour <= close);
        if let Some((_, files)) = self.schedule.upcoming.drain(..due).next_back() {
            let current = Generation { number: self.schedule.current.number + 1, files };
            self.outgoing.put(format!("{BROADCAST_PREFIX}{}", current.number % 2), &current)?;
            self.schedule.current = current;
            self.is_schedule_saved = false;
        }
        self.hear(self.schedule.current.clone());
        Ok(self.schedule.current.number)
    }

    fn model(&mut self, generation: u64) -> Result<&mut Model, Error> {
        let files = &self.generations[generation as usize % 2].files;
        if *files != self.loaded.0 {
            let unusable = |error: anyhow::Error| Error::Model {
                model: "devices".into(),
                problem: format!("{error:#}"),
            };
            self.load_or_fall_back(files.clone()).map_err(unusable)?;
        }
        Ok(&mut self.loaded.1)
    }
}
