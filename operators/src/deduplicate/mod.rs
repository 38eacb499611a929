//! Counts once the traffic that several observation points report.
//!
//! A device's true volume in each direction is the union of what the points saw. Matching every flow would cost too
//! much, so each point keeps a [`sample`] of its flows, chosen by the same hash everywhere and in proportion to their
//! bytes. Looking for one point's sampled flows at another ([`matching`]) shows how much the two share. A close then
//! takes two passes ([`union`]), whose findings all shards pool:
//!
//! 1. Which pairs of points share nothing? The largest set of such points adds up, and is a device's base.
//! 2. How much of each further point's traffic has been counted already? Where the answer is all or none the result
//!    is exact. In between, the sampled flows are matched outright and the rest is estimated.

mod average;
mod findings;
mod layout;
mod ledger;
mod matching;
mod sample;
mod union;
mod view;

pub use self::findings::overlaps;
pub use self::layout::Layout;
pub use self::ledger::{Ledger, Merged, add_bytes};
pub use self::matching::{PointSamples, pool};
pub use self::sample::{Highest, Sampler, add_to_sample, flow_hash, priority, trim};
pub use self::union::Overlap;
