//! Each group's loads of the last two weeks, laid out as the model reads them.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowseer_schemas::FiveMinutes;
use flowseer_schemas::contract::MAX_CONTEXT_LOADS;
use flowseer_schemas::messages::Direction;
use flowseer_state::loads::{SeriesId, Value};

const CONTEXT: i64 = MAX_CONTEXT_LOADS as i64;

/// The share of its window that was observed.
pub fn observed(value: Value) -> f32 {
    1.0 - f32::from(value.missing_seconds) / FiveMinutes::SECONDS as f32
}

/// What the model is given: the bytes of the whole window, or NaN if too little of it was observed to tell.
pub fn for_model(value: Value) -> f32 {
    if observed(value) >= 0.5 { value.bytes as f32 / observed(value) } else { f32::NAN }
}

/// One direction of a group, in a ring in which each window has the cell of its number.
pub struct Series(Box<[f32]>);

fn cell(window: FiveMinutes) -> usize {
    window.0.rem_euclid(CONTEXT) as usize
}

impl Series {
    /// NaN if it is not known. `window` lies within the context.
    pub fn get(&self, window: FiveMinutes) -> f32 {
        self.0[cell(window)]
    }

    /// Appends so many loads, which end before `origin`.
    pub fn copy_to(&self, row: &mut Vec<f32>, origin: FiveMinutes, count: usize) {
        let (newer, older) = self.0.split_at(cell(origin));
        row.extend_from_slice(&older[older.len() - count.saturating_sub(newer.len())..]);
        row.extend_from_slice(&newer[newer.len().saturating_sub(count)..]);
    }
}

pub struct Group {
    pub id: u32,
    pub series: BTreeMap<Option<Direction>, Series>,
    last_load: FiveMinutes,
    last_traffic: FiveMinutes,
}

#[derive(Default)]
pub struct History {
    pub groups: BTreeMap<Arc<str>, Group>,
    pub next_id: u32,
    /// The last window that has closed.
    pub newest: FiveMinutes,
    /// Whether groups have come or gone since the flag was last cleared.
    pub has_changed: bool,
}

impl History {
    pub fn add_group(&mut self, name: Arc<str>, id: u32) {
        let never = FiveMinutes::ALL.start;
        self.groups
            .insert(name, Group { id, series: BTreeMap::new(), last_load: never, last_traffic: never });
    }

    /// Makes room for this window in every series.
    pub fn advance(&mut self, window: FiveMinutes) {
        let first = (self.newest + 1).max(window + 1 - CONTEXT);
        for series in self.groups.values_mut().flat_map(|group| group.series.values_mut()) {
            (first.0..=window.0).for_each(|new| series.0[cell(FiveMinutes(new))] = f32::NAN);
        }
        self.newest = window;
    }

    /// Whether the window lies within the context, and the model has no load for it.
    pub fn lacks(&self, group: &str, direction: Option<Direction>, window: FiveMinutes) -> bool {
        let series = self.groups.get(group).and_then(|group| group.series.get(&direction));
        self.holds(window) && series.is_none_or(|series| series.get(window).is_nan())
    }

    fn holds(&self, window: FiveMinutes) -> bool {
        (0..CONTEXT).contains(&(self.newest - window))
    }

    /// A group or a direction that is new is added.
    pub fn set(
        &mut self,
        name: &Arc<str>,
        direction: Option<Direction>,
        window: FiveMinutes,
        value: Value,
    ) -> SeriesId {
        if !self.groups.contains_key(name) {
            self.add_group(name.clone(), self.next_id);
            self.next_id += 1;
            self.has_changed = true;
        }
        let holds = self.holds(window);
        let Some(group) = self.groups.get_mut(name) else { unreachable!("it has just been added") };
        if holds {
            let series =
                group.series.entry(direction).or_insert_with(|| Series([f32::NAN; MAX_CONTEXT_LOADS].into()));
            series.0[cell(window)] = for_model(value);
            group.last_load = group.last_load.max(window);
            if value.bytes > 0 {
                group.last_traffic = group.last_traffic.max(window);
            }
        }
        (group.id, direction)
    }

    /// Removes and returns the groups that `is_wanted` refuses. It is told whether a group has had any load, and any
    /// traffic, within the context.
    pub fn remove_groups(&mut self, is_wanted: impl Fn(&str, bool, bool) -> bool) -> Vec<(Arc<str>, Group)> {
        let oldest = self.newest + 1 - CONTEXT;
        let unwanted = |name: &Arc<str>, group: &mut Group| {
            !is_wanted(name, group.last_load >= oldest, group.last_traffic >= oldest)
        };
        let removed = Vec::from_iter(self.groups.extract_if(.., unwanted));
        self.has_changed |= !removed.is_empty();
        removed
    }
}
