//! flowseer's logic: plain structs that are handed records and give back results.
//!
//! Nothing here has a socket or a clock, so a live run and a backtest drive the same code. A datagram
//! goes through [`aggregate`], and on as a [`partial`] to [`devices`] and [`rates`].

pub mod aggregate;
pub mod coverage;
pub mod device;
pub mod devices;
mod error;
pub mod exporters;
mod frontier;
pub mod inference;
pub mod partial;
mod query;
pub mod rates;
mod sample;
pub mod scoring;
pub mod settings;
pub mod synthetic;
pub mod tally;

pub use error::{Error, Result};
