//! The binary form of state and of partial sums: a version byte, then postcard.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

const VERSION: u8 = 1;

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
    postcard::to_extend(value, vec![VERSION])
        .map_err(|error| Error::Stored(format!("cannot be written: {error}")))
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes.split_first() {
        Some((&VERSION, body)) => {
            postcard::from_bytes(body).map_err(|error| Error::Stored(format!("is damaged: {error}")))
        }
        Some((version, _)) => Err(Error::Stored(format!(
            "has format version {version}, and this release reads version {VERSION}"
        ))),
        None => Err(Error::Stored("is empty".to_owned())),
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
    state.iter().filter(move |(key, _)| key.starts_with(prefix)).map(|(_, bytes)| decode(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_format_is_refused_by_its_version() {
        let mut bytes = encode(&7_u32).unwrap();
        assert_eq!(decode::<u32>(&bytes).unwrap(), 7);
        bytes[0] = 2;
        assert!(decode::<u32>(&bytes).unwrap_err().to_string().contains("version 2"));
    }
}
