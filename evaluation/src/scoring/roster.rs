//! Small numbers for devices, so that an hour's states are a few bits each.

use std::sync::Arc;

use flowseer_schemas::Hour;
use foldhash::HashMap;

pub type Id = u32;

/// Long-silent devices are forgotten once the roster has this many more than twice those tracked.
const SPARE_DEVICES: usize = 1_000_000;
/// Longer than any forecast waits for its outcome, or a baseline looks back.
const MEMORY_HOURS: i64 = 400;

#[derive(Default)]
pub struct Roster {
    ids: HashMap<Arc<str>, Id>,
    /// By id, with the origin at which it was last met.
    devices: Vec<(Arc<str>, Hour)>,
    free: Vec<Id>,
    pub ever: u64,
}

impl Roster {
    pub fn id(&mut self, name: &Arc<str>, now: Hour) -> Id {
        if let Some(&id) = self.ids.get(name) {
            self.devices[id as usize].1 = now;
            return id;
        }
        let id = self.free.pop().unwrap_or(self.devices.len() as Id);
        match self.devices.get_mut(id as usize) {
            Some(place) => *place = (name.clone(), now),
            None => self.devices.push((name.clone(), now)),
        }
        self.ids.insert(name.clone(), id);
        self.ever += 1;
        id
    }

    pub fn name(&self, id: Id) -> &Arc<str> {
        &self.devices[id as usize].0
    }

    /// Returns the ids that other devices may now get.
    pub fn make_room(&mut self, now: Hour, tracked: usize) -> Vec<Id> {
        if self.ids.len() <= 2 * tracked + SPARE_DEVICES {
            return Vec::new();
        }
        let silent = self.ids.extract_if(|_, id| now - self.devices[*id as usize].1 > MEMORY_HOURS);
        let mut freed: Vec<_> = silent.map(|(_, id)| id).collect();
        freed.sort_unstable();
        self.free.extend(&freed);
        freed
    }
}

/// The cell of `id` in a table that grows as needed.
pub fn cell<T: Clone + Default>(table: &mut Vec<T>, id: Id) -> &mut T {
    if table.len() <= id as usize {
        table.resize(id as usize + 1, T::default());
    }
    &mut table[id as usize]
}

#[derive(Clone, Debug, Default)]
pub struct DeviceSet(Vec<u64>);

impl DeviceSet {
    pub fn insert_if(&mut self, id: Id, is_in: bool) {
        *cell(&mut self.0, id / 64) |= u64::from(is_in) << (id % 64);
    }

    pub fn contains(&self, id: Id) -> bool {
        self.0.get(id as usize / 64).is_some_and(|word| word >> (id % 64) & 1 == 1)
    }

    pub fn count(&self) -> u64 {
        self.shared_with(self)
    }

    pub fn shared_with(&self, other: &Self) -> u64 {
        self.0.iter().zip(&other.0).map(|(own, other)| u64::from((own & other).count_ones())).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowded_roster_gives_the_ids_of_long_silent_devices_to_new_ones() {
        let mut roster = Roster::default();
        (0..=SPARE_DEVICES).for_each(|device| _ = roster.id(&device.to_string().into(), Hour(0)));
        assert_eq!(roster.id(&"7".into(), Hour(500)), 7);
        assert!(roster.make_room(Hour(500), 1).is_empty());
        assert_eq!(roster.make_room(Hour(500), 0).len(), SPARE_DEVICES);
        let new = roster.id(&"new".into(), Hour(500));
        assert!(new != 7 && new as usize <= SPARE_DEVICES);
        assert_eq!((&**roster.name(new), &**roster.name(7)), ("new", "7"));
    }
}
