//! The program that has loaded the library: its standard error, and its symbols.

use std::ffi::c_void;
use std::io::Write;

pub fn complain(message: std::fmt::Arguments<'_>) {
    let _ = writeln!(std::io::stderr(), "wavelane: {message}");
}

/// Sends the libraries' warnings to standard error, since C has no way to install a logger.
pub fn show_warnings() {
    struct Warnings;

    impl log::Log for Warnings {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            metadata.level() <= log::Level::Warn
        }

        fn log(&self, record: &log::Record<'_>) {
            complain(*record.args());
        }

        fn flush(&self) {}
    }

    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

/// A symbol of the program or of a library that it links. A direct reference could be bound to ours
/// when this library is built.
pub fn symbol(name: &str) -> Option<*mut c_void> {
    #[cfg(unix)]
    // SAFETY: any symbol can be read as an address.
    return unsafe { libloading::os::unix::Library::this().get::<*mut c_void>(name) }
        .ok()
        .map(|symbol| *symbol);
    #[cfg(not(unix))]
    None.filter(|_| name.is_empty())
}
