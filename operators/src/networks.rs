//! Which addresses belong to a device.

use std::net::IpAddr;
use std::sync::Arc;

use flowseer_schemas::{Address, Device};
use ipnet::IpNet;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::names::{Names, parse_network};

/// Reads a list in which a plain address stands for the network of that one address.
pub fn addresses_or_networks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpNet>, D::Error> {
    let parse = |text: String| {
        parse_network(&text)
            .ok_or_else(|| D::Error::custom(format!("{text:?} is neither an address nor a network")))
    };
    Vec::deserialize(deserializer)?.into_iter().map(parse).collect()
}

/// Networks as sorted, disjoint ranges. The families stay apart: `::/0` holds no IPv4 address.
#[derive(Clone, Debug)]
pub struct Networks {
    v4: Vec<(u128, u128)>,
    v6: Vec<(u128, u128)>,
}

impl Networks {
    pub fn new(networks: &[IpNet]) -> Self {
        let merged = IpNet::aggregate(&networks.to_vec());
        let ranges = |v4: bool| {
            let of_family = merged.iter().filter(|network| network.addr().is_ipv4() == v4);
            let bits = |ip| Address::from(ip).bits();
            let mut ranges: Vec<_> =
                of_family.map(|network| (bits(network.network()), bits(network.broadcast()))).collect();
            ranges.sort_unstable();
            ranges
        };
        Self { v4: ranges(true), v6: ranges(false) }
    }

    /// The first range that does not end before the address.
    #[inline]
    fn range_from(&self, address: Address) -> Option<(u128, u128)> {
        let ranges = if address.is_v4() { &self.v4 } else { &self.v6 };
        ranges.get(ranges.partition_point(|&(_, last)| last < address.bits())).copied()
    }

    #[inline]
    pub fn contains(&self, address: Address) -> bool {
        self.range_from(address).is_some_and(|(first, _)| first <= address.bits())
    }

    /// Whether all of an IPv4 /16 is inside, or all outside. None if it is divided.
    fn holds_block(&self, block: u32) -> Option<bool> {
        let start = Address::v4(block << 16);
        let end = Address::v4(block << 16 | 0xffff).bits();
        match self.range_from(start) {
            Some((first, last)) if first <= end => (first <= start.bits() && last >= end).then_some(true),
            _ => Some(false),
        }
    }
}

/// Maps addresses to devices, which are told apart by the first address of their prefix.
#[derive(Clone, Debug)]
pub(crate) struct DeviceMap {
    networks: Networks,
    /// Answers for most IPv4 addresses with one load.
    blocks: Vec<Option<bool>>,
    ipv4_prefix: u8,
    ipv6_prefix: u8,
    pub names: Arc<Names>,
}

impl DeviceMap {
    pub fn new(networks: &[IpNet], ipv4_prefix: u8, ipv6_prefix: u8, names: Arc<Names>) -> Self {
        // Whatever has a name is a device.
        let networks = Networks::new(&Vec::from_iter(networks.iter().copied().chain(names.prefixes())));
        Self {
            blocks: (0..1 << 16).map(|block| networks.holds_block(block)).collect(),
            networks,
            ipv4_prefix,
            ipv6_prefix,
            names,
        }
    }

    #[inline]
    pub fn is_device(&self, address: Address) -> bool {
        let known = if address.is_v4() { self.blocks[(address.bits() as u32 >> 16) as usize] } else { None };
        known.unwrap_or_else(|| self.networks.contains(address))
    }

    /// Of the device that `address` belongs to.
    #[inline]
    pub fn key(&self, address: Address) -> Address {
        if address.is_v4() {
            Address::v4(address.bits() as u32 & u32::MAX << (32 - self.ipv4_prefix))
        } else {
            Address::from_bits(address.bits() & u128::MAX << (128 - self.ipv6_prefix))
        }
    }

    /// The device that an address belongs to, as an exporter of this site sees it.
    pub fn resolve(&self, address: Address, site: Option<&str>) -> Device {
        match (self.names.of(address, site), site) {
            (Some(name), _) => Device::Named(name.clone()),
            (None, Some(site)) => Device::Named(format!("{}@{site}", self.device(self.key(address))).into()),
            (None, None) => self.device(self.key(address)),
        }
    }

    pub fn device(&self, key: Address) -> Device {
        let length = match key.ip() {
            IpAddr::V4(_) => self.ipv4_prefix,
            IpAddr::V6(_) => self.ipv6_prefix,
        };
        Device::Prefix(IpNet::new_assert(key.ip(), length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::DeviceSettings;

    fn name(settings: &DeviceSettings, address: &str) -> Option<String> {
        let map = settings.map();
        let address = address.parse::<IpAddr>().unwrap().into();
        map.is_device(address).then(|| map.device(map.key(address)).to_string())
    }

    #[test]
    fn the_default_networks_end_at_their_edges() {
        let settings = DeviceSettings::default();
        for inside in ["10.0.0.0", "172.31.255.255", "100.127.0.1", "192.168.1.5", "fd00::1"] {
            assert_eq!(name(&settings, inside).as_deref(), Some(inside));
        }
        for outside in ["9.255.255.255", "172.32.0.0", "100.128.0.0", "fe80::1", "2001:db8::1"] {
            assert_eq!(name(&settings, outside), None);
        }
    }

    #[test]
    fn prefixes_group_addresses_and_families_stay_apart() {
        let grouped = DeviceSettings { ipv4_prefix: 24, ipv6_prefix: 64, ..DeviceSettings::default() };
        assert_eq!(name(&grouped, "10.1.2.3").as_deref(), Some("10.1.2.0/24"));
        assert_eq!(name(&grouped, "fd00:1::9").as_deref(), Some("fd00:1::/64"));
        let small =
            DeviceSettings { networks: vec!["10.1.2.0/24".parse().unwrap()], ..DeviceSettings::default() };
        assert_eq!(
            ["10.1.1.255", "10.1.2.0", "10.1.3.0"].map(|ip| name(&small, ip).is_some()),
            [false, true, false]
        );
        let all_v6 = DeviceSettings { networks: vec!["::/0".parse().unwrap()], ..grouped };
        assert_eq!(name(&all_v6, "10.1.2.3"), None);
    }
}
