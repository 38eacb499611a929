//! State as named entries, and the bytes of one.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
#[error("stored data {0}")]
pub struct Error(String);

pub type Result<T> = std::result::Result<T, Error>;

/// A type whose values are written to a topic.
pub trait Stored: Serialize + DeserializeOwned {
    const VERSION: u8;
}

/// Gives each of the types its version.
macro_rules! versions {
    ($($type:ty => $version:literal),* $(,)?) => {
        $(impl $crate::Stored for $type {
            const VERSION: u8 = $version;
        })*
    };
}
pub(crate) use versions;

/// A role's state. An entry that belongs to one input partition or shard is named `NUMBER/...`.
pub type State = BTreeMap<String, Vec<u8>>;

/// The entries that changed since they were last asked for; `None` removes one.
#[derive(Clone, Debug, Default)]
pub struct Changes(pub Vec<(String, Option<Vec<u8>>)>);

impl Changes {
    pub fn put(&mut self, key: impl Into<String>, value: &impl Stored) -> Result<()> {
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

pub fn encode<T: Stored>(value: &T) -> Result<Vec<u8>> {
    postcard::to_extend(value, vec![T::VERSION]).map_err(|error| Error(format!("cannot be written: {error}")))
}

pub fn decode<T: Stored>(bytes: &[u8]) -> Result<T> {
    match bytes.split_first() {
        Some((&version, body)) if version == T::VERSION => match postcard::take_from_bytes(body) {
            Ok((value, [])) => Ok(value),
            Ok((_, rest)) => Err(Error(format!("is damaged: {} bytes are left over", rest.len()))),
            Err(error) => Err(Error(format!("is damaged: {error}"))),
        },
        Some((version, _)) => {
            Err(Error(format!("has format version {version}, and this release reads version {}", T::VERSION)))
        }
        None => Err(Error("is empty".to_owned())),
    }
}

/// The entry named `key`, or the default where none is stored yet.
pub fn get<T: Stored + Default>(state: &State, key: &str) -> Result<T> {
    state.get(key).map_or_else(|| Ok(T::default()), |bytes| decode(bytes))
}

/// Every entry whose name starts with `prefix`, in order of name.
pub fn all<'a, T: Stored>(state: &'a State, prefix: &'a str) -> impl Iterator<Item = Result<T>> + 'a {
    state
        .range(prefix.to_owned()..)
        .take_while(move |(key, _)| key.starts_with(prefix))
        .map(|(_, bytes)| decode(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::InputOffset;

    #[test]
    fn a_later_format_is_refused_by_its_version() {
        let mut bytes = encode(&InputOffset { topic: "t".to_owned(), offset: 7 }).unwrap();
        assert_eq!(decode::<InputOffset>(&bytes).unwrap().offset, 7);
        bytes[0] = 2;
        assert!(decode::<InputOffset>(&bytes).err().unwrap().to_string().contains("version 2"));
    }
}
