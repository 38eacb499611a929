//! The settings of the two commands that listen on the network.

use std::net::SocketAddr;

use anyhow::Result;
use flowseer_kafka::security::{Secret, SecretFile};
use flowseer_operators::networks::addresses_or_networks;
use flowseer_operators::settings::within;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CollectConfig {
    pub listen: Vec<SocketAddr>,
    #[serde(deserialize_with = "addresses_or_networks")]
    pub allowed: Vec<IpNet>,
    pub sockets: usize,
    pub buffer_megabytes: u32,
}

impl Default for CollectConfig {
    fn default() -> Self {
        let both_families =
            |port| [SocketAddr::from(([0_u8; 4], port)), SocketAddr::from(([0_u8; 16], port))];
        Self {
            listen: [2_055, 4_739, 6_343].into_iter().flat_map(both_families).collect(),
            allowed: ["0.0.0.0/0", "::/0"].iter().flat_map(|network| network.parse()).collect(),
            sockets: 2,
            buffer_megabytes: 256,
        }
    }
}

impl CollectConfig {
    pub fn validate(&self) -> Result<()> {
        within("collect.listen", self.listen.len(), 1..=64, " addresses")?;
        within("collect.allowed", self.allowed.len(), 1..=100_000, " networks")?;
        within("collect.sockets", self.sockets, 1..=64, "")?;
        Ok(within("collect.buffer_megabytes", self.buffer_megabytes, 1..=65_536, "")?)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServeConfig {
    pub listen: SocketAddr,
    pub token: Option<Secret>,
    pub token_file: Option<SecretFile>,
}

impl Default for ServeConfig {
    fn default() -> Self {
        Self { listen: ([127, 0, 0, 1], 8_080).into(), token: None, token_file: None }
    }
}
