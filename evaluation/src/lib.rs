//! How good the forecasts are, and synthetic traffic to try them on. Nothing here changes what the pipeline publishes.

pub mod scoring;
pub mod synthetic;
