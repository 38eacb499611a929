//! Which groups of prefixes a flow leaves and enters.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flowseer_schemas::Address;
use flowseer_schemas::messages::Direction;
use ipnet::IpNet;

use super::GroupSettings;
use crate::{Error, Result};

/// Of all ranges together. Only thousands of groups that all hold the same addresses come near it.
const MAX_MEMBERSHIPS: usize = 4 << 20;

/// One family's addresses, cut into ranges at the edges of all groups. Each range has its first address and its groups.
type Ranges = Vec<(u128, Vec<u32>)>;

pub struct PrefixGroups {
    /// A group's number is its place here.
    pub names: Vec<Arc<str>>,
    v4: Ranges,
    v6: Ranges,
}

fn ranges(groups: &[&GroupSettings], is_v4: bool) -> Result<Ranges> {
    let bits = |ip| Address::from(ip).bits();
    // Where a group's ranges touch, it leaves before it enters again.
    let mut edges = BTreeSet::new();
    for (number, group) in (0..).zip(groups) {
        for network in
            IpNet::aggregate(&group.networks).iter().filter(|network| network.addr().is_ipv4() == is_v4)
        {
            edges.insert((bits(network.network()), true, number));
            edges.extend(bits(network.broadcast()).checked_add(1).map(|end| (end, false, number)));
        }
    }
    let mut ranges = vec![(0, Vec::new())];
    let mut inside = BTreeSet::new();
    let mut memberships = 0;
    for at_address in Vec::from_iter(edges).chunk_by(|a, b| a.0 == b.0) {
        for &(_, enters, number) in at_address {
            let _ = if enters { inside.insert(number) } else { inside.remove(&number) };
        }
        memberships += inside.len();
        if memberships > MAX_MEMBERSHIPS {
            return Err(Error::setting("groups", "too many of them hold the same addresses"));
        }
        ranges.push((at_address[0].0, inside.iter().copied().collect()));
    }
    Ok(ranges)
}

impl PrefixGroups {
    pub fn new(groups: &BTreeMap<Arc<str>, GroupSettings>) -> Result<Self> {
        let with_networks = groups.iter().filter(|(_, group)| !group.networks.is_empty());
        let (names, groups): (_, Vec<_>) = with_networks.map(|(name, group)| (name.clone(), group)).unzip();
        Ok(Self { names, v4: ranges(&groups, true)?, v6: ranges(&groups, false)? })
    }

    /// In order. A flow's missing address is in no group.
    fn of(&self, address: Address) -> &[u32] {
        if address == Address::default() {
            return &[];
        }
        let ranges = if address.is_v4() { &self.v4 } else { &self.v6 };
        &ranges[ranges.partition_point(|(first, _)| *first <= address.bits()) - 1].1
    }

    /// The groups whose edge a flow crosses, and which way.
    pub fn crossed(&self, source: Address, destination: Address) -> impl Iterator<Item = (u32, Direction)> {
        let left = self.of(source);
        let entered = self.of(destination);
        [(left, entered, Direction::Out), (entered, left, Direction::In)].into_iter().flat_map(
            |(own, others, direction)| {
                own.iter()
                    .filter(|group| others.binary_search(group).is_err())
                    .map(move |&group| (group, direction))
            },
        )
    }
}
