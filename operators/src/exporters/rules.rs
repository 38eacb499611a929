//! The `[[exporters]]` settings, and which of them apply to an exporter.

use flowseer_decoding::{Address, Direction, Flow, Sampling};
use foldhash::HashMap;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::device::{Networks, addresses_or_networks};
use crate::settings::within;
use crate::{Error, Result};

const MAX_REMEMBERED: usize = 65_536;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExporterSettings {
    #[serde(deserialize_with = "addresses_or_networks")]
    pub addresses: Vec<IpNet>,
    pub default_sampling_rate: Option<u32>,
    pub sampling_rate: Option<u32>,
    pub direction: Option<Direction>,
    pub in_interfaces: Option<Vec<u32>>,
    pub out_interfaces: Option<Vec<u32>>,
    pub layer: Option<String>,
}

impl ExporterSettings {
    pub(crate) fn validate(&self) -> Result<()> {
        if self.addresses.is_empty() {
            return Err(Error::setting(
                "exporters.addresses",
                "each entry has to name an address or a network",
            ));
        }
        within("exporters.default_sampling_rate", self.default_sampling_rate.unwrap_or(1), 1..=u32::MAX, "")?;
        within("exporters.sampling_rate", self.sampling_rate.unwrap_or(1), 1..=u32::MAX, "")
    }

    fn or(self, later: &Self) -> Self {
        let later = later.clone();
        Self {
            addresses: Vec::new(),
            default_sampling_rate: self.default_sampling_rate.or(later.default_sampling_rate),
            sampling_rate: self.sampling_rate.or(later.sampling_rate),
            direction: self.direction.or(later.direction),
            in_interfaces: self.in_interfaces.or(later.in_interfaces),
            out_interfaces: self.out_interfaces.or(later.out_interfaces),
            layer: self.layer.or(later.layer),
        }
    }

    #[inline]
    pub(crate) fn sampling(&self, flow: &Flow) -> (Option<u32>, Sampling) {
        match (self.sampling_rate, flow.sampling_rate, self.default_sampling_rate) {
            _ if flow.sampling == Sampling::Scaled => (None, Sampling::Scaled),
            (rate @ Some(_), _, _) => (rate, Sampling::OverridingSetting),
            (None, None, rate @ Some(_)) => (rate, Sampling::DefaultSetting),
            (None, rate, _) => (rate, flow.sampling),
        }
    }

    /// A record that does not state what a filter asks about passes it.
    #[inline]
    pub(crate) fn keeps(&self, flow: &Flow) -> bool {
        let listed = |wanted: &Option<Vec<u32>>, interface: Option<u32>| {
            wanted.as_ref().zip(interface).is_some_and(|(wanted, interface)| wanted.contains(&interface))
        };
        let asks = (self.in_interfaces.is_some() || self.out_interfaces.is_some())
            && flow.in_if.or(flow.out_if).is_some();
        self.direction.zip(flow.direction).is_none_or(|(wanted, stated)| wanted == stated)
            && (!asks || listed(&self.in_interfaces, flow.in_if) || listed(&self.out_interfaces, flow.out_if))
    }
}

pub struct Rules {
    entries: Vec<(Networks, ExporterSettings)>,
    resolved: HashMap<Address, ExporterSettings>,
}

impl Rules {
    pub fn new(entries: &[ExporterSettings]) -> Self {
        let entries = entries.iter().map(|entry| (Networks::new(&entry.addresses), entry.clone())).collect();
        Self { entries, resolved: HashMap::default() }
    }

    /// Each key comes from the first entry that names the exporter and sets it.
    pub fn of(&mut self, exporter: Address) -> &ExporterSettings {
        if self.resolved.len() >= MAX_REMEMBERED {
            self.resolved.clear();
        }
        self.resolved.entry(exporter).or_insert_with(|| {
            let matching = self.entries.iter().filter(|(networks, _)| networks.contains(exporter));
            matching.fold(ExporterSettings::default(), |merged, (_, entry)| merged.or(entry))
        })
    }
}
