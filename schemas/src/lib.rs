//! What flowseer reads and writes: messages, topic names, table layouts and the model contract.
//!
//! A service that only consumes forecasts can depend on this crate without DataFusion or ort.

mod address;
pub mod admission;
pub mod contract;
mod device;
pub mod hash;
pub mod messages;
pub mod raw;
pub mod tables;
pub mod time;
pub mod topics;
pub mod units;

pub use address::Address;
pub use device::{Device, SHARDS, shard_of};
pub use time::{FiveMinutes, Hour, Millis, Second};
