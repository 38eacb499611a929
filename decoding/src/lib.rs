//! Every parser of outside input: bytes in, [`FlowColumns`] or a [`Fault`] out.
//!
//! A flow holds what its exporter said. Nothing here scales a counter, corrects a clock or drops a duplicate.
//! Columns are plain vectors in Arrow's layout. The crate itself needs no Arrow, so it builds in seconds for fuzzing.

pub mod capture;
mod columns;
pub mod datagram;
pub mod exercise;
mod fault;
mod flow;
pub mod message;
mod packet;
pub mod text;

pub use columns::{Column, FlowColumns, Run};
pub use fault::Fault;
pub use flow::{Counts, Direction, Flow, Sampling};
pub use flowseer_schemas::Address;
