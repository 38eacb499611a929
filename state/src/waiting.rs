//! A queue whose items are each stored once, as an entry of their own.

use std::collections::BTreeMap;

use crate::{Changes, Result, State, Stored, decode};

pub struct Waiting<T> {
    prefix: String,
    /// By their names, which sort in order of arrival.
    items: BTreeMap<String, T>,
    next: u64,
}

impl<T: Stored> Waiting<T> {
    pub fn restore(state: &State, prefix: String) -> Result<Self> {
        let stored = state.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix));
        let items: BTreeMap<_, _> =
            stored.map(|(key, bytes)| Ok((key.clone(), decode(bytes)?))).collect::<Result<_>>()?;
        let last = items.keys().next_back().and_then(|key| key[prefix.len()..].parse::<u64>().ok());
        Ok(Self { next: last.map_or(0, |last| last + 1), prefix, items })
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.values()
    }

    pub fn push(&mut self, item: T, changes: &mut Changes) -> Result<()> {
        let key = format!("{}{:012}", self.prefix, self.next);
        changes.put(key.clone(), &item)?;
        self.items.insert(key, item);
        self.next += 1;
        Ok(())
    }

    /// Removes and returns the items that are due, in order.
    pub fn take(&mut self, mut is_due: impl FnMut(&T) -> bool, changes: &mut Changes) -> Vec<T> {
        let due = self.items.extract_if(.., |_, item| is_due(item));
        let forget = |(key, item)| {
            changes.remove(key);
            item
        };
        due.map(forget).collect()
    }
}
