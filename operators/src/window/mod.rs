//! Windows: sums are gathered until the watermark has passed a window's end and its grace.

mod counted;
mod five_minutes;
mod hours;
mod seconds;

pub use self::five_minutes::{LoadWindows, MAX_NAMES, add_reports, sample_size};
pub use self::hours::HourWindows;
pub use self::seconds::SecondWindows;
