//! What the Kafka runtime keeps for each input partition, whatever the role.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::entries::versions;

versions!(InputOffset => 1, CoveredOffset => 2, InputId => 1, CounterTotals => 1, Settings => 1, Retired => 2);

/// The next message to read.
#[derive(Serialize, Deserialize)]
pub struct InputOffset {
    pub topic: String,
    pub offset: i64,
}

/// The first message that no partial commit has covered.
#[derive(Default, Serialize, Deserialize)]
pub struct CoveredOffset(pub i64);

impl CoveredOffset {
    pub fn key(partition: i32) -> String {
        format!("{partition}/covered-offset")
    }
}

/// The id that Kafka gave the input topic, on brokers that have ids.
#[derive(Default, Serialize, Deserialize)]
pub struct InputId(pub Option<(i64, i64)>);

#[derive(Default, Serialize, Deserialize)]
pub struct CounterTotals(pub BTreeMap<String, u64>);

/// The settings that the state was made under.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub revision: u32,
    pub hash: u64,
    pub values: BTreeMap<String, String>,
}

/// Left in a state topic of format version 1, for each partition whose state has been migrated. The release that
/// wrote that topic takes it for settings in a later format, and stops.
#[derive(Serialize, Deserialize)]
pub struct Retired;

impl Retired {
    /// Far above any real partition.
    const FIRST_SLOT: u32 = 1_000_000;

    pub fn key(partition: u32) -> String {
        format!("{}/settings", Self::FIRST_SLOT + partition)
    }

    pub fn is_key(key: &str) -> bool {
        key.strip_suffix("/settings")
            .is_some_and(|slot| slot.parse().is_ok_and(|slot: u32| slot >= Self::FIRST_SLOT))
    }
}
