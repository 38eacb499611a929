//! Exporters: what the settings say of each, and what has been seen of it.

mod rules;
mod seen;

pub(crate) use self::rules::Rules;
pub use self::seen::{Seen, Sightings};
