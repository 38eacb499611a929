//! Reduces normalised flows to the sums that the stages need: bytes by device, and records by stream and second.

mod devices;
mod group_by;
mod split;
mod streams;
mod table;

pub use self::devices::{DeviceSummer, Sums};
pub use self::streams::StreamCounter;
