//! One loaded model: checked against the contract, then run on batches.

use std::sync::Arc;

use flowseer_schemas::contract::{self, Axis, Card, Element, Task, Tensor};
use flowseer_schemas::{Hour, Second};
use ort::session::{Session, SessionInputValue};
use ort::value::{Outlet, PrimitiveTensorElementType, TensorElementType, TensorRef};

use super::{Placement, Runtime};
use crate::{Error, Result};

/// How ONNX Runtime rounds depends on a row's place in its batch, and rates are large enough for that to pass 1e-5.
/// So batches are whole blocks of this many rows, in which an origin always has the same place.
const ROWS_PER_BLOCK: usize = 16;

/// What all devices of a batch share, oldest hour first.
pub struct HourlyContext {
    pub origin: Hour,
    pub thresholds: Vec<f32>,
    pub observed: Vec<f32>,
}

/// Each holds the model's steps for one row after another.
pub struct RateOutput {
    pub flows: Vec<f64>,
    pub low: Vec<f64>,
    pub high: Vec<f64>,
}

pub type Stopwatch = Box<dyn Fn() -> Box<dyn std::any::Any> + Send>;

pub struct Model {
    pub card: Card,
    pub name: Arc<str>,
    pub placement: Placement,
    /// Called before each batch. What it returns is dropped after it, so a driver with a clock can time that.
    pub stopwatch: Option<Stopwatch>,
    session: Session,
}

impl Model {
    /// `source` names the file in errors.
    pub fn load(runtime: &Runtime, onnx: &[u8], task: Task, source: &str) -> Result<Self> {
        let refused = |problem: String| Error::Model { model: source.to_owned(), problem };
        let (session, placement) = runtime.session(onnx).map_err(refused)?;
        let json = session.metadata().ok().and_then(|metadata| metadata.custom(contract::METADATA_KEY));
        let json = json.filter(|json| !json.is_empty());
        let json = json.ok_or_else(|| refused(format!("it has no `{}` metadata", contract::METADATA_KEY)))?;
        let card = Card::parse(&json, task).map_err(|mismatch| refused(mismatch.0))?;
        check_tensors(&session, &card).map_err(refused)?;
        let mut model = Self { name: card.name.as_str().into(), card, placement, stopwatch: None, session };
        model.try_out().map_err(refused)?;
        Ok(model)
    }

    /// Runs on silence and on steady traffic, so that a broken graph is refused now and not in an hour.
    fn try_out(&mut self) -> Result<(), String> {
        let context = self.card.context;
        let series = [vec![0.0; context], vec![1e3; context]].concat();
        if self.card.task == Task::Rates {
            return self.run_rates(Second(0), &series).map(drop);
        }
        let shared =
            HourlyContext { origin: Hour(0), thresholds: vec![1e3; context], observed: vec![1.0; context] };
        self.run_devices(&series.iter().map(|&bytes| bytes as f32).collect::<Vec<_>>(), &shared).map(drop)
    }

    /// `volumes` holds the model's context for one device after another. The outputs are in the contract's order.
    pub fn devices(&mut self, volumes: &[f32], shared: &HourlyContext) -> Result<[Vec<f32>; 4]> {
        self.run_devices(volumes, shared).map_err(|problem| self.failure(problem))
    }

    /// `counts` holds the model's context for one origin after another, from `first` on.
    pub fn rates(&mut self, first: Second, counts: &[f64]) -> Result<RateOutput> {
        let Card { context, steps, .. } = self.card;
        let (before, rows) = (first.0.rem_euclid(ROWS_PER_BLOCK as i64) as usize, counts.len() / context);
        let mut filled = vec![0.0; (before + rows).next_multiple_of(ROWS_PER_BLOCK) * context];
        filled[before * context..][..counts.len()].copy_from_slice(counts);
        let mut output =
            self.run_rates(first - before as i64, &filled).map_err(|problem| self.failure(problem))?;
        for values in [&mut output.flows, &mut output.low, &mut output.high] {
            *values = values[before * steps..][..rows * steps].to_vec();
        }
        Ok(output)
    }

    pub fn require_steps(&self, setting: &str, steps: usize) -> Result<()> {
        if steps > self.card.steps {
            return Err(Error::setting(
                setting,
                format!("model {} forecasts {} steps, not {steps}", self.name, self.card.steps),
            ));
        }
        Ok(())
    }

    pub(crate) fn failure(&self, problem: String) -> Error {
        Error::Model { model: self.name.to_string(), problem }
    }

    fn run_devices(&mut self, volumes: &[f32], shared: &HourlyContext) -> Result<[Vec<f32>; 4], String> {
        let context = self.card.context;
        let rows = volumes.len() / context;
        let origin = [shared.origin.first_second().0];
        let inputs = vec![
            input(contract::VOLUMES, rows, volumes)?,
            input(contract::THRESHOLDS, 1, &shared.thresholds)?,
            input(contract::OBSERVED, 1, &shared.observed)?,
            input(contract::ORIGIN, 1, &origin)?,
        ];
        let outputs = self.run::<f32, _>(inputs, rows, contract::DEVICE_OUTPUTS)?;
        if let Some(value) =
            outputs[..2].iter().flatten().find(|probability| !(0.0..=1.0).contains(*probability))
        {
            return Err(format!("it gave {value} as a probability"));
        }
        match outputs[2..].iter().flatten().find(|bytes| !bytes.is_finite()) {
            Some(value) => Err(format!("it gave {value} as a volume")),
            None => Ok(outputs),
        }
    }

    fn run_rates(&mut self, first: Second, counts: &[f64]) -> Result<RateOutput, String> {
        let rows = counts.len() / self.card.context;
        let origins = Vec::from_iter(first.0..first.0 + rows as i64);
        let inputs = vec![input(contract::COUNTS, rows, counts)?, input(contract::ORIGINS, rows, &origins)?];
        let [flows, low, high] = self.run::<f64, _>(inputs, rows, contract::RATE_OUTPUTS)?;
        match flows.iter().chain(&low).chain(&high).find(|value| !value.is_finite()) {
            Some(value) => Err(format!("it gave {value} as a rate")),
            None => Ok(RateOutput { flows, low, high }),
        }
    }

    fn run<T: PrimitiveTensorElementType + Copy, const N: usize>(
        &mut self,
        mut inputs: Vec<(&str, SessionInputValue<'_>)>,
        rows: usize,
        wanted: [Tensor; N],
    ) -> Result<[Vec<T>; N], String> {
        inputs.retain(|(name, _)| self.session.inputs().iter().any(|input| input.name() == *name));
        let _running = self.stopwatch.as_ref().map(|start| start());
        let outputs = self.session.run(inputs).map_err(|error| error.to_string())?;
        let mut results = [const { Vec::new() }; N];
        for (result, Tensor { name, .. }) in results.iter_mut().zip(wanted) {
            let (shape, values) =
                outputs[name].try_extract_tensor::<T>().map_err(|error| error.to_string())?;
            if shape[..] != [rows as i64, self.card.steps as i64] {
                return Err(format!(
                    "its output `{name}` has the shape {shape}, not [{rows}, {}]",
                    self.card.steps
                ));
            }
            result.extend_from_slice(values);
        }
        Ok(results)
    }
}

fn input<T: PrimitiveTensorElementType + Clone + std::fmt::Debug + 'static>(
    tensor: Tensor,
    rows: usize,
    values: &[T],
) -> Result<(&'static str, SessionInputValue<'_>), String> {
    let view = TensorRef::from_array_view(([rows, values.len() / rows], values))
        .map_err(|error| error.to_string())?;
    Ok((tensor.name, view.into()))
}

/// A model may leave out inputs that it does not use, and may have more outputs than are read.
fn check_tensors(session: &Session, card: &Card) -> Result<(), String> {
    let offered = card.task.inputs();
    for input in session.inputs() {
        let tensor = offered.iter().find(|tensor| tensor.name == input.name()).ok_or_else(|| {
            let names: Vec<_> = offered.iter().map(|tensor| tensor.name).collect();
            format!("it asks for an input `{}`, and the contract has only {}", input.name(), names.join(", "))
        })?;
        check_tensor(input, tensor, card)?;
    }
    for tensor in card.task.outputs() {
        let output = session.outputs().iter().find(|output| output.name() == tensor.name);
        check_tensor(output.ok_or_else(|| format!("it has no output `{}`", tensor.name))?, tensor, card)?;
    }
    Ok(())
}

fn check_tensor(outlet: &Outlet, tensor: &Tensor, card: &Card) -> Result<(), String> {
    const DYNAMIC: i64 = -1;
    let element = match tensor.element {
        Element::F32 => TensorElementType::Float32,
        Element::F64 => TensorElementType::Float64,
        Element::I64 => TensorElementType::Int64,
    };
    let shape = tensor.shape.map(|axis| match axis {
        Axis::Batch => DYNAMIC,
        Axis::One => 1,
        Axis::Context => card.context as i64,
        Axis::Steps => card.steps as i64,
    });
    let fits = |found: &[i64]| {
        found.len() == 2 && found.iter().zip(shape).all(|(&found, due)| found == due || found == DYNAMIC)
    };
    if outlet.dtype().tensor_type() == Some(element)
        && outlet.dtype().tensor_shape().is_some_and(|found| fits(found))
    {
        return Ok(());
    }
    Err(format!(
        "its `{}` is {}, and the contract asks for {element} {shape:?} (-1 is the batch)",
        tensor.name,
        outlet.dtype()
    ))
}
