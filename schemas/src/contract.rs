//! The model contract: what an ONNX file says about itself, and the tensors that it takes and gives.

use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
/// The ONNX metadata entry that holds a [`Card`] in JSON.
pub const METADATA_KEY: &str = "flowseer";
pub const MAX_CONTEXT_HOURS: usize = 168;
pub const MAX_CONTEXT_SECONDS: usize = 3_600;
pub const MAX_STEPS: usize = 168;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Active,
    Elephant,
    Rates,
}

impl Task {
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Active => "active.onnx",
            Self::Elephant => "elephant.onnx",
            Self::Rates => "rates.onnx",
        }
    }

    pub fn inputs(self) -> &'static [Tensor] {
        match self {
            Self::Active | Self::Elephant => &[VOLUMES, THRESHOLDS, OBSERVED, ORIGIN],
            Self::Rates => &[COUNTS],
        }
    }

    pub fn outputs(self) -> &'static [Tensor] {
        match self {
            Self::Active | Self::Elephant => &[PROBABILITY],
            Self::Rates => &[FLOWS, LOW, HIGH],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F32,
    F64,
    I64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    Batch,
    One,
    Context,
    Steps,
}

#[derive(Clone, Copy, Debug)]
pub struct Tensor {
    pub name: &'static str,
    pub element: Element,
    pub shape: [Axis; 2],
}

const fn tensor(name: &'static str, element: Element, shape: [Axis; 2]) -> Tensor {
    Tensor { name, element, shape }
}

pub const VOLUMES: Tensor = tensor("volumes", Element::F32, [Axis::Batch, Axis::Context]);
pub const THRESHOLDS: Tensor = tensor("thresholds", Element::F32, [Axis::One, Axis::Context]);
pub const OBSERVED: Tensor = tensor("observed", Element::F32, [Axis::One, Axis::Context]);
pub const ORIGIN: Tensor = tensor("origin", Element::I64, [Axis::One, Axis::One]);
pub const PROBABILITY: Tensor = tensor("probability", Element::F32, [Axis::Batch, Axis::Steps]);
pub const COUNTS: Tensor = tensor("counts", Element::F64, [Axis::Batch, Axis::Context]);
pub const FLOWS: Tensor = tensor("flows", Element::F64, [Axis::Batch, Axis::Steps]);
pub const LOW: Tensor = tensor("low", Element::F64, [Axis::Batch, Axis::Steps]);
pub const HIGH: Tensor = tensor("high", Element::F64, [Axis::Batch, Axis::Steps]);

/// What "elephant" meant in the series that a device model was trained on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definitions {
    pub percentile: f64,
    pub window_hours: u32,
    pub rank_silent_hours: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub contract: u32,
    /// Goes into every forecast, so it has to change with the weights.
    pub name: String,
    pub task: Task,
    pub window_seconds: u32,
    pub context: usize,
    pub steps: usize,
    pub definitions: Option<Definitions>,
    /// Per step, the probability from which a device model's answer is yes.
    #[serde(default)]
    pub cutoffs: Vec<f32>,
    pub training_data: String,
    pub scores: serde_json::Value,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Mismatch(pub String);

impl Card {
    /// Reads the metadata of a model that is meant to serve `task`.
    pub fn parse(json: &str, task: Task) -> Result<Self, Mismatch> {
        #[derive(Deserialize)]
        struct Versioned {
            contract: u32,
        }
        let unreadable = |error| Mismatch(format!("its `{METADATA_KEY}` metadata is invalid: {error}"));
        let Versioned { contract } = serde_json::from_str(json).map_err(unreadable)?;
        if contract != VERSION {
            return Err(Mismatch(format!(
                "it follows contract {contract}, and this release runs contract {VERSION}"
            )));
        }
        let card: Self = serde_json::from_str(json).map_err(unreadable)?;
        card.fault(task).map_or(Ok(card), |fault| Err(Mismatch(fault)))
    }

    fn fault(&self, task: Task) -> Option<String> {
        let (window, max_context) = match task {
            Task::Active | Task::Elephant => (3_600, MAX_CONTEXT_HOURS),
            Task::Rates => (1, MAX_CONTEXT_SECONDS),
        };
        let has_cutoffs = self.cutoffs.len() == self.steps
            && self.cutoffs.iter().all(|cutoff| (0.0..=1.0).contains(cutoff));
        Some(if self.task != task {
            format!("its task is {:?}, not {task:?}", self.task)
        } else if self.window_seconds != window {
            format!("its windows last {} s, not {window} s", self.window_seconds)
        } else if !(1..=max_context).contains(&self.context) {
            format!("its context is {} windows, outside 1 to {max_context}", self.context)
        } else if !(1..=MAX_STEPS).contains(&self.steps) {
            format!("it has {} steps, outside 1 to {MAX_STEPS}", self.steps)
        } else if task != Task::Rates && !has_cutoffs {
            format!("it needs {} cut-offs between 0 and 1, and has {:?}", self.steps, self.cutoffs)
        } else if task != Task::Rates && self.definitions.is_none() {
            "it does not state the definitions that it was trained under".to_owned()
        } else {
            return None;
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_mismatch_is_named() {
        let good = json!({
            "contract": 1, "name": "m", "task": "active", "window_seconds": 3600, "context": 24, "steps": 2,
            "definitions": {"percentile": 90.0, "window_hours": 24, "rank_silent_hours": false},
            "cutoffs": [0.4, 0.5], "training_data": "none", "scores": {},
        });
        assert!(Card::parse(&good.to_string(), Task::Active).is_ok());
        for (key, value, expected) in [
            ("contract", json!(2), "contract 2"),
            ("task", json!("elephant"), "task is Elephant"),
            ("window_seconds", json!(60), "last 60 s"),
            ("context", json!(169), "context is 169"),
            ("steps", json!(0), "0 steps"),
            ("cutoffs", json!([0.5]), "2 cut-offs"),
            ("definitions", json!(null), "definitions"),
            ("name", json!(7), "metadata is invalid"),
        ] {
            let mut card = good.clone();
            card[key] = value;
            let Mismatch(message) = Card::parse(&card.to_string(), Task::Active).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
