//! Every parser of outside input: bytes in, [`Flow`]s or a [`Fault`] out.
//!
//! A flow holds what its exporter said. Nothing here scales a counter, corrects a clock or drops a duplicate.
//! The crate needs no Arrow, so it builds in seconds for fuzzing.

mod address;
pub mod capture;
pub mod datagram;
pub mod exercise;
mod fault;
mod flow;
pub mod message;
mod packet;
pub mod text;

pub use address::Address;
pub use fault::Fault;
pub use flow::{Counts, Direction, Flow, Sampling};
