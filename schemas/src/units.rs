//! Quantities as people write them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::FiveMinutes;

const PREFIXES: [(&str, f64); 5] = [("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1.0)];

/// In bit/s. It is written as `10 Gbit/s`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct BitRate(pub f64);

impl BitRate {
    /// The rate at which so many bytes pass in five minutes.
    pub fn of_load(bytes: f64) -> Self {
        Self(8.0 * bytes / FiveMinutes::SECONDS as f64)
    }

    /// The bytes that pass in five minutes.
    pub fn load(self) -> u64 {
        (self.0 / 8.0 * FiveMinutes::SECONDS as f64).round() as u64
    }
}

impl FromStr for BitRate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.trim();
        let bits_of = |unit: &str| match unit {
            "B/s" | "Bps" => Some(8.0),
            "b/s" | "bps" => Some(1.0),
            _ => ["bit/s", "bits/s", "bit"].iter().any(|bits| unit.eq_ignore_ascii_case(bits)).then_some(1.0),
        };
        let scale = PREFIXES.iter().find_map(|(prefix, factor)| {
            let (own, rest) = unit.split_at_checked(prefix.len())?;
            Some(factor * bits_of(rest).filter(|_| own.eq_ignore_ascii_case(prefix))?)
        });
        let rate = number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
        let rate = rate.filter(|rate| (1.0..=1e16).contains(rate));
        rate.map(Self).ok_or_else(|| format!("{text:?} is not a rate with a unit, such as \"10 Gbit/s\""))
    }
}

impl fmt::Display for BitRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (prefix, factor) =
            PREFIXES.into_iter().find(|&(_, factor)| self.0 >= factor).unwrap_or(("", 1.0));
        write!(f, "{} {prefix}bit/s", self.0 / factor)
    }
}

impl TryFrom<String> for BitRate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<BitRate> for String {
    fn from(rate: BitRate) -> Self {
        rate.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_need_a_unit_and_tell_bits_from_bytes() {
        for text in ["10 Gbit/s", "10Gbps", " 10000 mbit/s ", "1.25 GB/s", "0.01 Tb/s", "10 GBit/s"] {
            assert_eq!(text.parse(), Ok(BitRate(1e10)), "{text}");
        }
        for text in ["10", "10 G", "10 GB", "fast", "-1 Gbit/s", "0 bit/s", "1,5 Gbit/s", "1 ébit/s", ""] {
            assert!(text.parse::<BitRate>().is_err(), "{text}");
        }
        assert_eq!(BitRate(2.5e9).to_string(), "2.5 Gbit/s");
        assert_eq!(BitRate::of_load(BitRate(1e9).load() as f64), BitRate(1e9));
    }
}
