//! Arguments that no operation can take.

/// A setting or shape that is refused. Each library's error takes it in.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid {field}: {reason}")]
pub struct Invalid {
    /// The argument.
    pub field: &'static str,
    /// What is wrong with it.
    pub reason: String,
}

/// Refuses `field` unless the condition holds.
pub fn require(
    holds: bool,
    field: &'static str,
    reason: impl FnOnce() -> String,
) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid { field, reason: reason() }) }
}
