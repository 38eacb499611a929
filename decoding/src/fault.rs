/// Why a message, or a part of one, is set aside.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("not NetFlow v5, v9, IPFIX or sFlow v5: it starts with {0:#06x}")]
    UnknownVersion(u16),
    #[error("the datagram ends inside {0}")]
    Truncated(&'static str),
    #[error("{0}")]
    Malformed(&'static str),
    #[error("{0}")]
    Invalid(String),
    #[error("template {0} never came for this data set")]
    MissingTemplate(u16),
    #[error("past the limit of {limit} {what}")]
    OverLimit { what: &'static str, limit: usize },
}

impl Fault {
    pub fn if_over(amount: usize, limit: usize, what: &'static str) -> Result<(), Self> {
        if amount > limit { Err(Self::OverLimit { what, limit }) } else { Ok(()) }
    }
}
