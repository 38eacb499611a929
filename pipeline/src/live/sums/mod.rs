//! The messages that carry partial sums from `aggregate` to the stages.

mod reader;
mod writer;

pub use self::reader::SumsReader;
pub use self::writer::send;

/// A stage commits a backlog in transactions of about this many messages; one close is never divided.
pub const MESSAGES_PER_TRANSACTION: usize = 20_000;
