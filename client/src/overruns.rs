//! The overruns of the present hour.

use std::collections::HashMap;
use std::sync::Arc;

use flowseer_schemas::Hour;
use flowseer_schemas::messages::Overrun;

use crate::{MAX_DEVICES, View};

/// Those of the newest hour that has had any.
#[derive(Default)]
pub struct Overruns {
    hour: Hour,
    devices: HashMap<Arc<str>, Arc<Overrun>>,
}

impl Overruns {
    pub fn of(&self, device: &str, hour: Hour) -> Option<&Arc<Overrun>> {
        self.devices.get(device).filter(|_| hour == self.hour)
    }

    pub fn in_hour(&self, hour: Hour) -> impl Iterator<Item = &Arc<Overrun>> {
        self.devices.values().take_while(move |_| hour == self.hour)
    }
}

impl View for Overruns {
    type Message = Overrun;

    fn apply(&mut self, overrun: Overrun) -> Result<(), String> {
        if overrun.hour > self.hour {
            *self = Self { hour: overrun.hour, devices: HashMap::new() };
        }
        if self.devices.len() >= MAX_DEVICES {
            return Err(format!("there are overruns of more than {MAX_DEVICES} devices"));
        }
        if overrun.hour == self.hour {
            self.devices.insert(overrun.device.clone(), Arc::new(overrun));
        }
        Ok(())
    }
}
