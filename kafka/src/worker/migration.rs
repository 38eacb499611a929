//! The state topics of format version 1, which had one partition for all of a role's workers.
//!
//! A worker migrates the slots that it owns, in its first transaction. That also marks them as retired in the old
//! topic, which keeps them from being migrated twice and stops a worker of the old release.

use anyhow::Result;
use flowseer_state::worker::Retired;
use flowseer_state::{Changes, State};

use super::Wiring;
use crate::Cluster;
use crate::producer::Sender;
use crate::state::{StateTopic, slot_of};

pub struct FormerState {
    /// None if there is only a former input topic.
    pub store: Option<StateTopic>,
    pub state: State,
    /// Those that have yet to be migrated.
    pub slots: Vec<u32>,
}

impl FormerState {
    /// Whether some of the `owned` slots have nothing in `state`, and may have something in the former topics.
    pub fn may_exist(cluster: &Cluster, wiring: &Wiring, state: &State, owned: &[u32]) -> Result<bool> {
        if without_state(state, owned).is_empty() {
            return Ok(false);
        }
        for topic in
            [wiring.state, wiring.input].iter().filter_map(|topic| topic.former_name(&cluster.config.prefix))
        {
            if cluster.has_topic(&topic)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `wanted` picks the entries to keep.
    pub fn load(
        cluster: &Cluster,
        wiring: &Wiring,
        state: &State,
        owned: &[u32],
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let mut former = Self { store: None, state: State::new(), slots: without_state(state, owned) };
        if let Some(topic) = wiring.state.former_name(&cluster.config.prefix)
            && cluster.has_topic(&topic)?
        {
            let (store, mut state) = StateTopic::load(cluster, wiring.name, topic, &[0], |entry| {
                Retired::is_key(entry) || wanted(entry)
            })?;
            former.slots.retain(|&slot| !state.contains_key(&Retired::key(slot)));
            state.retain(|entry, _| !Retired::is_key(entry));
            former.store = Some(store);
            former.state = state;
        }
        Ok(former)
    }

    pub(super) fn retire(self, sender: &Sender) -> Result<()> {
        let mut marks = Changes::default();
        self.slots.iter().try_for_each(|&slot| marks.put(Retired::key(slot), &Retired))?;
        Ok(self.store.map_or(Ok(()), |mut store| store.write(sender, marks))?)
    }
}

fn without_state(state: &State, owned: &[u32]) -> Vec<u32> {
    let stored = std::collections::BTreeSet::from_iter(state.keys().map(|entry| slot_of(entry)));
    owned.iter().copied().filter(|slot| !stored.contains(slot)).collect()
}
