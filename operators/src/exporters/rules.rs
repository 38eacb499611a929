//! The `[[exporters]]` settings, and which of them apply to an exporter.

use flowseer_decoding::{Address, Direction, Sampling};
use foldhash::HashMap;

use crate::networks::Networks;
use crate::settings::ExporterSettings;

const MAX_REMEMBERED: usize = 65_536;

impl ExporterSettings {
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
            site: self.site.or(later.site),
        }
    }

    pub(crate) fn sets_sampling(&self) -> bool {
        self.sampling_rate.or(self.default_sampling_rate).is_some()
    }

    /// The rate that counts for a record that states this one, and where that comes from.
    pub(crate) fn sampling(&self, stated: Option<u32>, source: Sampling) -> (Option<u32>, Sampling) {
        match (self.sampling_rate, stated, self.default_sampling_rate) {
            _ if source == Sampling::Scaled => (None, Sampling::Scaled),
            (fixed, stated, default) if source == Sampling::Correction => {
                let due =
                    stated.filter(|_| fixed.is_none()).unwrap_or(0).saturating_sub(default.unwrap_or(1));
                (Some(due), source)
            }
            (rate @ Some(_), _, _) => (rate, Sampling::OverridingSetting),
            (None, None, rate @ Some(_)) => (rate, Sampling::DefaultSetting),
            (None, rate, _) => (rate, source),
        }
    }

    pub(crate) fn filters(&self) -> bool {
        self.direction.is_some() || self.in_interfaces.is_some() || self.out_interfaces.is_some()
    }

    /// A record that does not state what a filter asks about passes it.
    pub(crate) fn keeps(
        &self,
        direction: Option<Direction>,
        in_if: Option<u32>,
        out_if: Option<u32>,
    ) -> bool {
        let listed = |wanted: &Option<Vec<u32>>, interface: Option<u32>| {
            wanted.as_ref().zip(interface).is_some_and(|(wanted, interface)| wanted.contains(&interface))
        };
        let asks =
            (self.in_interfaces.is_some() || self.out_interfaces.is_some()) && in_if.or(out_if).is_some();
        self.direction.zip(direction).is_none_or(|(wanted, stated)| wanted == stated)
            && (!asks || listed(&self.in_interfaces, in_if) || listed(&self.out_interfaces, out_if))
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

    pub fn any(&self, holds: impl Fn(&ExporterSettings) -> bool) -> bool {
        self.entries.iter().any(|(_, entry)| holds(entry))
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
