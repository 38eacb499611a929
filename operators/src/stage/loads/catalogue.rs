//! Which groups there are by the settings, and which groups a counted part belongs to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flowseer_schemas::Address;
use flowseer_schemas::messages::Direction;
use flowseer_state::loads::{Interface, Subject};

use super::counting::{Part, Scope};
use crate::groups::{GroupSettings, InterfaceRef, NETWORK, interface_group, parse_interface_group};
use crate::settings::Settings;
use crate::window::MAX_NAMES;

const MAX_NAMES_SHOWN: usize = 20;

pub struct Catalogue {
    settings: BTreeMap<Arc<str>, GroupSettings>,
    default_steps: usize,
    /// The groups that have loads whether or not any flow is for them.
    pub configured: BTreeSet<Arc<str>>,
    network: Arc<str>,
    /// For each interface that the settings name, the groups that it is in.
    memberships: BTreeMap<InterfaceRef, BTreeSet<Arc<str>>>,
    /// As exporters have announced them.
    pub names: BTreeMap<Interface, Arc<str>>,
}

impl Catalogue {
    pub fn new(settings: &Settings) -> Self {
        let network: Arc<str> = NETWORK.into();
        let mut memberships = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, group) in &settings.groups {
            for interface in &group.interfaces {
                memberships.entry(interface.clone()).or_default().insert(name.clone());
            }
        }
        Self {
            settings: settings.groups.clone(),
            default_steps: settings.loads.steps,
            configured: settings
                .groups
                .keys()
                .cloned()
                .chain(settings.sites())
                .chain([network.clone()])
                .collect(),
            network,
            memberships,
            names: BTreeMap::new(),
        }
    }

    /// Whether flows can give loads to a group of this name.
    pub fn knows(&self, group: &str) -> bool {
        self.configured.contains(group) || parse_interface_group(group).is_some()
    }

    fn number(&self, member: &InterfaceRef) -> Option<Interface> {
        match member {
            InterfaceRef::Numbered(interface) => Some(*interface),
            InterfaceRef::Named(exporter, wanted) => {
                self.announced(*exporter).find(|(_, name)| *name == wanted).map(|(&interface, _)| interface)
            }
        }
    }

    fn announced(&self, exporter: Address) -> impl Iterator<Item = (&Interface, &Arc<str>)> {
        self.names.range((exporter, 0)..=(exporter, u32::MAX))
    }

    /// False while it names an interface that its exporter has not announced, whose traffic it would lack.
    pub fn is_whole(&self, group: &str) -> bool {
        self.settings
            .get(group)
            .is_none_or(|own| own.interfaces.iter().all(|member| self.number(member).is_some()))
    }

    /// The groups in the settings that get zeros before they have had any flow. An interface that no flow has ever
    /// named may be a slip of the pen, and must not look empty.
    pub fn silent_from_the_start(&self) -> impl Iterator<Item = &Arc<str>> {
        let has_interfaces = |name: &str| {
            parse_interface_group(name).is_some()
                || self.settings.get(name).is_some_and(|own| !own.interfaces.is_empty())
        };
        self.configured.iter().filter(move |name| !has_interfaces(name))
    }

    /// A sentence for each interface in the settings that has no number, or whose own group has no loads.
    pub fn unmatched(&self, has_loads: impl Fn(&str) -> bool) -> Vec<String> {
        let problem = |group: &str, member: &InterfaceRef| match (self.number(member), member) {
            (Some(interface), _) => (!has_loads(&interface_group(interface)))
                .then(|| format!("No flow has named {member}, of the group {group}.")),
            (None, InterfaceRef::Named(exporter, _) | InterfaceRef::Numbered((exporter, _))) => {
                let announced =
                    Vec::from_iter(self.announced(*exporter).map(|(_, name)| name).take(MAX_NAMES_SHOWN));
                Some(format!(
                    "The group {group} has no loads until its exporter announces the name of {member}. It has announced {announced:?}."
                ))
            }
        };
        let of_group = |(name, own): (&Arc<str>, &GroupSettings)| {
            let itself = parse_interface_group(name).map(InterfaceRef::Numbered);
            Vec::from_iter(own.interfaces.iter().chain(&itself).filter_map(|member| problem(name, member)))
        };
        self.settings.iter().flat_map(of_group).take(MAX_NAMES_SHOWN).collect()
    }

    pub fn steps(&self, group: &str) -> usize {
        self.settings.get(group).and_then(|own| own.steps).unwrap_or(self.default_steps)
    }

    /// In bytes per window.
    pub fn capacity(&self, group: &str, direction: Option<Direction>) -> Option<u64> {
        Some(self.settings.get(group)?.capacity_of(direction)?.load())
    }

    pub fn label(&self, group: &str) -> Option<Arc<str>> {
        self.names.get(&parse_interface_group(group)?).cloned()
    }

    /// Returns whether any was news.
    pub fn learn_names(&mut self, names: BTreeMap<Interface, Arc<str>>) -> bool {
        let mut has_changed = false;
        for (interface, name) in names {
            let known = self.names.get(&interface);
            if known != Some(&name) && (known.is_some() || self.names.len() < MAX_NAMES) {
                self.names.insert(interface, name);
                has_changed = true;
            }
        }
        has_changed
    }

    /// The groups of interfaces that the settings put this one in.
    pub fn groups_with(&self, interface: Interface) -> BTreeSet<&Arc<str>> {
        let by_name = self.names.get(&interface).map(|name| InterfaceRef::Named(interface.0, name.clone()));
        let spellings = [InterfaceRef::Numbered(interface)].into_iter().chain(by_name);
        spellings.filter_map(|spelling| self.memberships.get(&spelling)).flatten().collect()
    }

    /// False if the exporter's flows cannot be the group's, which spares looking at them.
    pub fn may_see(&self, group: &str, exporter: Address) -> bool {
        parse_interface_group(group).is_none_or(|(own, _)| own == exporter)
    }

    pub fn groups_of(&self, part: &Part) -> Vec<Arc<str>> {
        match part {
            (Subject::Network, Scope::Site(site)) => site.iter().chain([&self.network]).cloned().collect(),
            (Subject::Prefixes(name), Scope::Site(site)) => {
                let is_of_site = |own: &&GroupSettings| {
                    !own.networks.is_empty() && (own.site.is_none() || own.site == *site)
                };
                self.settings.get(name).filter(is_of_site).map(|_| name.clone()).into_iter().collect()
            }
            (Subject::Interface(number), Scope::Side(exporter, _)) => {
                let interface = (*exporter, *number);
                self.groups_with(interface).into_iter().cloned().chain([interface_group(interface)]).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Each group's bytes out and in, from the parts of one window, which come in order.
    pub fn totals(&self, parts: &[(Part, [u64; 2])]) -> BTreeMap<Arc<str>, [u64; 2]> {
        let are_sides_of_one = |(a, _): &(Part, _), (b, _): &(Part, _)| match (&a.1, &b.1) {
            (Scope::Side(one, _), Scope::Side(other, _)) => a.0 == b.0 && one == other,
            _ => false,
        };
        let mut totals = BTreeMap::<_, [u64; 2]>::new();
        for sides in parts.chunk_by(are_sides_of_one) {
            // Ingress records hold all that enters an interface where they are switched on, and egress records all
            // that leaves it. The other side has only a part of that.
            let bytes = [0, 1].map(|place| sides.iter().map(|(_, bytes)| bytes[place]).max().unwrap_or(0));
            for group in self.groups_of(&sides[0].0) {
                let total = totals.entry(group).or_default();
                *total = [0, 1].map(|place| total[place].saturating_add(bytes[place]).min(i64::MAX as u64));
            }
        }
        totals
    }
}
