//! What flowseer reads and writes: messages, topic names, table layouts and the model contract.
//!
//! A service that only consumes forecasts can depend on this crate without DataFusion or ort.

pub mod admission;
pub mod contract;
pub mod hash;
pub mod messages;
pub mod raw;
pub mod stored;
pub mod tables;
pub mod time;
pub mod topics;

pub use time::{Hour, Millis, Second};
