//! The rate models in use: a generic one, and any number for single streams and hours of the day.

use std::collections::BTreeSet;
use std::sync::Arc;

use flowseer_schemas::Second;
use flowseer_schemas::messages::RateStep;

use crate::inference::Model;
use crate::{Error, Result};

pub struct RateModels(Vec<Model>);

impl RateModels {
    pub fn new(models: Vec<Model>) -> Result<Self> {
        let mut places = BTreeSet::new();
        if let Some(second) =
            models.iter().find(|model| !places.insert((&model.card.stream, model.card.hour)))
        {
            return Err(second.failure("another model is for the same stream and hour".to_owned()));
        }
        if !places.contains(&(&None, None)) {
            return Err(Error::Model {
                model: "rates.onnx".to_owned(),
                problem: "it has to be for every stream and hour".to_owned(),
            });
        }
        Ok(Self(models))
    }

    pub fn all(&self) -> &[Model] {
        &self.0
    }

    /// The longest, so that a stream is forecast or not whichever model's hour it is.
    pub(super) fn context(&self) -> usize {
        self.0.iter().map(|model| model.card.context).max().unwrap_or(0)
    }

    /// One for the stream beats one for the hour, and both beat the generic one.
    fn pick(&mut self, stream: &str, origin: Second) -> &mut Model {
        let hour = origin.hour().of_day() as u8;
        let fit = |model: &Model| {
            let fits = model.card.stream.as_deref().is_none_or(|own| own == stream)
                && model.card.hour.is_none_or(|own| own == hour);
            (fits, model.card.stream.is_some(), model.card.hour.is_some())
        };
        let best = (0..self.0.len()).max_by_key(|&index| fit(&self.0[index])).unwrap_or(0);
        &mut self.0[best]
    }

    /// Forecasts from `first` and the origins after it, all in one hour. `counts` start a whole context before
    /// `first`. Past a model's own steps, its forecasts stand in for the counts.
    pub(super) fn forecast(
        &mut self,
        stream: &str,
        first: Second,
        counts: &[u64],
        steps: usize,
    ) -> Result<(Arc<str>, Vec<Vec<RateStep>>)> {
        let longest = self.context();
        let model = self.pick(stream, first);
        let context = model.card.context;
        let stride = model.card.steps;
        let mut windows: Vec<f64> =
            counts[longest - context..].windows(context).flatten().map(|&count| count as f64).collect();
        let mut forecasts = vec![Vec::with_capacity(steps); windows.len() / context];
        for made in (0..steps).step_by(stride) {
            let raw = model.rates(first + made as i64, &windows)?;
            for (row, (forecast, window)) in forecasts.iter_mut().zip(windows.chunks_mut(context)).enumerate()
            {
                for (index, cell) in (made..steps).zip(row * stride..(row + 1) * stride) {
                    forecast.push(RateStep {
                        step: index as u16 + 1,
                        flows: raw.flows[cell],
                        low: raw.low[cell],
                        high: raw.high[cell],
                    });
                    if made + stride < steps {
                        window.rotate_left(1);
                        window[context - 1] = raw.flows[cell].max(0.0);
                    }
                }
            }
        }
        Ok((model.name.clone(), forecasts))
    }
}
