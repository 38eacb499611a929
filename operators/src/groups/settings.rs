//! The settings under `groups` and `loads`. docs/settings.md explains each.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use flowseer_schemas::Address;
use flowseer_schemas::contract::MAX_LOAD_STEPS;
use flowseer_schemas::messages::Direction;
use flowseer_schemas::units::BitRate;
use flowseer_state::loads::Interface;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::networks::addresses_or_networks;
use crate::settings::{Settings, within};
use crate::{Error, Result};

/// The group of all devices.
pub const NETWORK: &str = "network";
const MAX_GROUPS: usize = 10_000;
const MAX_NAME_BYTES: usize = 64;
/// Prefixes and interfaces, in all groups together.
const MAX_MEMBERS: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LoadSettings {
    pub steps: usize,
    pub max_interfaces: usize,
}

impl Default for LoadSettings {
    fn default() -> Self {
        Self { steps: 72, max_interfaces: 10_000 }
    }
}

/// With neither networks nor interfaces, these are the settings of a group that exists anyway, or that a table names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GroupSettings {
    #[serde(deserialize_with = "addresses_or_networks")]
    pub networks: Vec<IpNet>,
    pub interfaces: Vec<InterfaceRef>,
    pub site: Option<Arc<str>>,
    pub capacity: Option<BitRate>,
    pub capacity_in: Option<BitRate>,
    pub capacity_out: Option<BitRate>,
    pub steps: Option<usize>,
}

impl GroupSettings {
    pub fn capacity_of(&self, direction: Option<Direction>) -> Option<BitRate> {
        let own = direction.and_then(|direction| match direction {
            Direction::In => self.capacity_in,
            Direction::Out => self.capacity_out,
        });
        own.or(self.capacity)
    }
}

/// An interface as the settings name it: `if3@192.0.2.1`, or by what its exporter calls it, as in `Gi0/1@192.0.2.1`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum InterfaceRef {
    Numbered(Interface),
    Named(Address, Arc<str>),
}

impl TryFrom<String> for InterfaceRef {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts = text.trim().rsplit_once('@').filter(|(name, _)| !name.is_empty());
        let parts = parts.and_then(|(name, exporter)| Some((name, exporter.parse::<IpAddr>().ok()?.into())));
        let (name, exporter) =
            parts.ok_or_else(|| format!("{text:?} is not an interface such as \"if3@192.0.2.1\""))?;
        Ok(match name.strip_prefix("if").and_then(|number| number.parse().ok()) {
            Some(number) => Self::Numbered((exporter, number)),
            None => Self::Named(exporter, name.into()),
        })
    }
}

impl fmt::Display for InterfaceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Numbered((exporter, number)) => write!(f, "if{number}@{exporter}"),
            Self::Named(exporter, name) => write!(f, "{name}@{exporter}"),
        }
    }
}

impl From<InterfaceRef> for String {
    fn from(interface: InterfaceRef) -> Self {
        interface.to_string()
    }
}

/// The name of an interface's own group.
pub fn interface_group(interface: Interface) -> Arc<str> {
    InterfaceRef::Numbered(interface).to_string().into()
}

/// The interface whose own group has this name.
pub fn parse_interface_group(name: &str) -> Option<Interface> {
    match InterfaceRef::try_from(name.to_owned()) {
        Ok(InterfaceRef::Numbered(interface)) if *interface_group(interface) == *name => Some(interface),
        _ => None,
    }
}

pub fn validate(settings: &Settings) -> Result<()> {
    let Settings { loads, groups, .. } = settings;
    within("loads.steps", loads.steps, 1..=MAX_LOAD_STEPS, "")?;
    within("loads.max_interfaces", loads.max_interfaces, 0..=100_000, "")?;
    within("groups", groups.len(), 0..=MAX_GROUPS, " groups")?;
    let members = groups.values().map(|group| group.networks.len() + group.interfaces.len()).sum();
    within("groups", members, 0..=MAX_MEMBERS, " networks and interfaces")?;
    let sites = settings.sites();
    if sites.iter().any(|site| &**site == NETWORK) {
        return Err(Error::setting(
            "exporters.site",
            format!("{NETWORK:?} is the name of the group of all devices"),
        ));
    }
    for (name, group) in groups {
        let setting = format!("groups.{name}");
        within(&format!("{setting}.steps"), group.steps.unwrap_or(1), 1..=MAX_LOAD_STEPS, "")?;
        let exists_anyway = settings.has_group_anyway(name);
        let kinds = usize::from(!group.networks.is_empty()) + usize::from(!group.interfaces.is_empty());
        let problem =
            if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
                "a group's name must be one line of at most 64 bytes"
            } else if exists_anyway && kinds > 0 {
                "this group exists anyway, and takes only a capacity and steps; give yours another name"
            } else if kinds > 1 {
                "it takes either `networks` or `interfaces`, and has both"
            } else if group.site.is_some() && group.networks.is_empty() {
                "only a group with `networks` takes a `site`"
            } else if group.site.as_ref().is_some_and(|site| !sites.contains(site)) {
                "no entry of `exporters` has its site"
            } else {
                continue;
            };
        return Err(Error::setting(setting, problem));
    }
    Ok(())
}

/// For input of flows. In a table of loads, a group needs only its name.
pub fn require_members(settings: &Settings) -> Result<()> {
    let lacks_members = |(name, group): &(&Arc<str>, &GroupSettings)| {
        group.networks.is_empty() && group.interfaces.is_empty() && !settings.has_group_anyway(name)
    };
    let problem = "it needs either `networks` or `interfaces`; an interface's own group is named as in \"if3@192.0.2.1\"";
    settings
        .groups
        .iter()
        .find(lacks_members)
        .map_or(Ok(()), |(name, _)| Err(Error::setting(format!("groups.{name}"), problem)))
}
