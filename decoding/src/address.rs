use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An address of either family in 16 bytes, with IPv4 mapped into IPv6. It is text in JSON.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub [u8; 16]);

impl Address {
    pub fn v4(bits: u32) -> Self {
        Self(Ipv4Addr::from_bits(bits).to_ipv6_mapped().octets())
    }

    /// From 4 or 16 bytes.
    pub fn from_slice(bytes: &[u8]) -> Option<Self> {
        match *bytes {
            [a, b, c, d] => Some(Self::v4(u32::from_be_bytes([a, b, c, d]))),
            _ => bytes.try_into().ok().map(Self),
        }
    }

    pub fn bits(self) -> u128 {
        u128::from_be_bytes(self.0)
    }

    pub fn is_v4(self) -> bool {
        self.bits() >> 32 == 0xffff
    }

    /// None for `0.0.0.0` and `::`, which fill fields that do not apply.
    pub fn specified(self) -> Option<Self> {
        (self != Self::default() && self != Self::v4(0)).then_some(self)
    }

    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }
}

impl From<IpAddr> for Address {
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => Self::v4(ip.to_bits()),
            IpAddr::V6(ip) => Self(ip.octets()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip().fmt(f)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.ip().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        IpAddr::deserialize(deserializer).map(Self::from)
    }
}
