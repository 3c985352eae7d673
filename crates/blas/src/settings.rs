//! Reading defaults from the environment.

use std::ffi::OsString;

use crate::Result;

/// The first of these variables that is set, and its value.
pub(crate) fn first(names: &[&'static str]) -> Option<(&'static str, OsString)> {
    names
        .iter()
        .find_map(|&name| Some((name, std::env::var_os(name).filter(|value| !value.is_empty())?)))
}

/// As [`first`], for a whole number in decimal, or in hexadecimal after `0x`.
pub(crate) fn number(names: &[&'static str]) -> Result<Option<(&'static str, usize)>> {
    let Some((variable, value)) = first(names) else { return Ok(None) };
    let text = value.to_string_lossy().trim().to_ascii_lowercase();
    let parsed = text
        .strip_prefix("0x")
        .map_or_else(|| text.parse(), |digits| usize::from_str_radix(digits, 16));
    let invalid = |_| wavelane_hal::Error::Setting {
        variable,
        reason: format!("{value:?} is not a whole number"),
    };
    Ok(Some((variable, parsed.map_err(invalid)?)))
}

/// The default, with a warning, in place of a setting that cannot be read.
pub(crate) fn or_ignored<T: Default>(setting: Result<T>) -> T {
    setting.inspect_err(|error| log::warn!("ignoring {error}")).unwrap_or_default()
}
