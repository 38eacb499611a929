//! Deployed models, on their way and in force.

use flowseer_schemas::Hour;
use serde::{Deserialize, Serialize};

use crate::entries::versions;

versions!(Files => 1, Piece => 1, Arriving => 1, Schedule => 2, Generation => 2);

/// The key of the messages that hold a [`Piece`].
pub const MESSAGE_KEY: &[u8] = b"models";
pub const IN_FORCE: &str = "models/in-force";
pub const ARRIVING: &str = "models/arriving";
pub const SCHEDULE: &str = "models/schedule";

/// One role's model files, by name. No files stand for the configured models.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Files(pub Vec<(String, Vec<u8>)>);

/// A part of the encoded [`Files`], as `deploy` writes it into a role's input.
#[derive(Serialize, Deserialize)]
pub struct Piece {
    pub offset: usize,
    pub is_last: bool,
    pub bytes: Vec<u8>,
}

/// The pieces so far.
#[derive(Default, Serialize, Deserialize)]
pub struct Arriving {
    pub bytes: Vec<u8>,
    pub is_whole: bool,
}

/// The device models that are deployed, with the number that tells them from their predecessors.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Generation {
    pub number: u64,
    pub files: Files,
}

/// The first shard decides for all which device models are in force.
#[derive(Default, Serialize, Deserialize)]
pub struct Schedule {
    pub current: Generation,
    /// Each with the hour from whose close on it is used.
    pub upcoming: Vec<(Hour, Files)>,
}
