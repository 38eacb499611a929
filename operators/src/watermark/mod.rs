//! Watermarks: the receive time before which no more input is expected. They are what closes windows.
//!
//! `aggregate` keeps a [`Watermark`] for each input partition, and the stages after it combine them.

mod combined;
mod coverage;
mod jump;
mod outages;
mod partition;

pub(crate) use self::combined::CombinedWatermark;
pub use self::jump::believes;
pub(crate) use self::outages::Outages;
pub(crate) use self::partition::Watermark;
