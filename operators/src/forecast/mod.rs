//! From history to forecasts: what the models are given, and what is made of their answers.

mod devices;
mod rates;

pub use self::devices::Forecasts;
pub use self::rates::{RateForecaster, RateModels, RateOutput};
