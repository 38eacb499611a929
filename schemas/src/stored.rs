//! The binary form of state and of partial sums: a version byte, then postcard.

use std::collections::BTreeMap;
use std::ops::Deref;

use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
#[error("stored data {0}")]
pub struct Error(String);

pub type Result<T> = std::result::Result<T, Error>;

pub const VERSION: u8 = 1;
/// In a topic, an entry is cut into messages of this size, keyed `NAME#0`, `NAME#1` and so on.
pub const CHUNK_BYTES: usize = 512 * 1024;

/// An operator's whole state, as named entries.
pub type State = BTreeMap<String, Vec<u8>>;

/// The entries that changed since they were last asked for; `None` removes one.
#[derive(Debug, Default)]
pub struct Changes(pub Vec<(String, Option<Vec<u8>>)>);

impl Changes {
    pub fn put(&mut self, key: impl Into<String>, value: &impl Serialize) -> Result<()> {
        self.0.push((key.into(), Some(encode(value)?)));
        Ok(())
    }

    pub fn remove(&mut self, key: impl Into<String>) {
        self.0.push((key.into(), None));
    }

    pub fn apply_to(self, state: &mut State) {
        for (key, value) in self.0 {
            match value {
                Some(value) => state.insert(key, value),
                None => state.remove(&key),
            };
        }
    }
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_extend(value, vec![VERSION]).map_err(|error| Error(format!("cannot be written: {error}")))
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes.split_first() {
        Some((&VERSION, body)) => match postcard::take_from_bytes(body) {
            Ok((value, [])) => Ok(value),
            Ok((_, rest)) => Err(Error(format!("is damaged: {} bytes are left over", rest.len()))),
            Err(error) => Err(Error(format!("is damaged: {error}"))),
        },
        Some((version, _)) => {
            Err(Error(format!("has format version {version}, and this release reads version {VERSION}")))
        }
        None => Err(Error("is empty".to_owned())),
    }
}

/// The entry named `key`, or the default where none is stored yet.
pub fn get<T: DeserializeOwned + Default>(state: &State, key: &str) -> Result<T> {
    state.get(key).map_or_else(|| Ok(T::default()), |bytes| decode(bytes))
}

/// Every entry whose name starts with `prefix`.
pub fn all<'a, T: DeserializeOwned>(
    state: &'a State,
    prefix: &'a str,
) -> impl Iterator<Item = Result<T>> + 'a {
    state
        .range(prefix.to_owned()..)
        .take_while(move |(key, _)| key.starts_with(prefix))
        .map(|(_, bytes)| decode(bytes))
}

/// A map that is stored entry by entry, and knows which entries have changed since it was last saved.
pub struct Tracked<K, V> {
    entries: BTreeMap<K, V>,
    /// With whether the store has the key. One that came and went unsaved leaves no trace.
    changed: BTreeMap<K, bool>,
}

impl<K, V> Default for Tracked<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), changed: BTreeMap::new() }
    }
}

impl<K, V> Deref for Tracked<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl<K: Ord + Copy + Serialize + DeserializeOwned, V: Serialize + DeserializeOwned> Tracked<K, V> {
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let value = self.entries.get_mut(key)?;
        self.changed.entry(*key).or_insert(true);
        Some(value)
    }

    pub fn get_or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.changed.entry(key).or_insert_with(|| self.entries.contains_key(&key));
        self.entries.entry(key).or_default()
    }

    pub fn insert(&mut self, key: K, value: V) {
        let existed = self.entries.insert(key, value).is_some();
        self.changed.entry(key).or_insert(existed);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let value = self.entries.remove(key)?;
        if self.changed.remove(key) != Some(false) {
            self.changed.insert(*key, true);
        }
        Some(value)
    }

    /// Removes and returns the entries that `unwanted` picks.
    pub fn extract(&mut self, unwanted: impl Fn(&K, &V) -> bool) -> Vec<(K, V)> {
        let keys: Vec<K> =
            self.entries.iter().filter(|(key, value)| unwanted(key, value)).map(|(key, _)| *key).collect();
        keys.into_iter().filter_map(|key| Some((key, self.remove(&key)?))).collect()
    }

    pub fn save(&mut self, prefix: &str, changes: &mut Changes) -> Result<()> {
        for key in std::mem::take(&mut self.changed).into_keys() {
            let mut name = prefix.to_owned();
            encode(&key)?[1..].iter().for_each(|byte| name += &format!("{byte:02x}"));
            match self.entries.get(&key) {
                Some(value) => changes.put(name, &(key, value))?,
                None => changes.remove(name),
            }
        }
        Ok(())
    }

    pub fn restore(state: &State, prefix: &str) -> Result<Self> {
        Ok(Self { entries: all(state, prefix).collect::<Result<_>>()?, changed: BTreeMap::new() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tracked_map_writes_only_what_has_changed() {
        let (mut map, mut state) = (Tracked::<u8, u8>::default(), State::new());
        let mut save = |map: &mut Tracked<u8, u8>| {
            let mut changes = Changes::default();
            map.save("map/", &mut changes).unwrap();
            let written = changes.0.len();
            changes.apply_to(&mut state);
            assert_eq!(*Tracked::<u8, u8>::restore(&state, "map/").unwrap(), **map);
            written
        };
        (1..=4).for_each(|key| map.insert(key, 0));
        map.remove(&4);
        assert_eq!(save(&mut map), 3);
        *map.get_or_default(1) = 9;
        map.remove(&2);
        map.insert(2, 7);
        map.remove(&2);
        assert_eq!((save(&mut map), save(&mut map)), (2, 0));
    }

    #[test]
    fn a_later_format_is_refused_by_its_version() {
        let mut bytes = encode(&7_u32).unwrap();
        assert_eq!(decode::<u32>(&bytes).unwrap(), 7);
        bytes[0] = 2;
        assert!(decode::<u32>(&bytes).unwrap_err().to_string().contains("version 2"));
    }
}
