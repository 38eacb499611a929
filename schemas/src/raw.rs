//! The flows topic: datagrams as exporters sent them, and heartbeats.
//!
//! A datagram is the message's value, and its exporter's address, as text, is the key.

use serde::{Deserialize, Serialize};

use crate::Millis;

/// Holds the receive time, as Unix milliseconds in decimal digits.
pub const RECEIVED_HEADER: &str = "received";
/// Holds the datagram's UDP source port in decimal digits, if that is known.
pub const PORT_HEADER: &str = "port";
/// With these two, the relay passes on Akvorado's settings of the same names. Each holds a number.
pub const USE_SOURCE_ADDRESS_HEADER: &str = "use_source_address";
pub const DECAPSULATION_HEADER: &str = "decapsulation_protocol";
/// Marks a message whose value is a [`Heartbeat`] in JSON, and holds that format's version.
pub const HEARTBEAT_HEADER: &str = "heartbeat";
/// Marks a message whose value is flows of one exporter, as `flowseer decode` prints them. It holds the version.
pub const RECORDS_HEADER: &str = "records";
pub const VERSION: &str = "1";

/// Written to every partition, so that progress and gaps follow from the log alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Heartbeat {
    /// A collector listened from `from` to `to`, and has written all that it received before `to`.
    Live { collector: String, from: Millis, to: Millis },
    /// A recording holds a datagram received at `at`, on this partition or another.
    Recorded { at: Millis },
    /// Some of what was received from `from` to `to` is missing, whatever else vouches for that time.
    Lost { from: Millis, to: Millis },
}

impl Heartbeat {
    pub fn time(&self) -> Millis {
        match *self {
            Self::Live { to, .. } | Self::Lost { to, .. } => to,
            Self::Recorded { at } => at,
        }
    }
}
