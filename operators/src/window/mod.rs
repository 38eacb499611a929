//! Windows: sums are gathered until the watermark has passed a window's end and its grace.

mod hours;
mod seconds;

pub use self::hours::HourWindows;
pub use self::seconds::SecondWindows;
