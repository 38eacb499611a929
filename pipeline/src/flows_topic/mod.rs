//! The flows topic: how its messages are written, read, and found by time.

pub mod history;
pub mod reader;
pub mod source;
pub mod writer;
