//! Catching what a test's own thread logs.

use std::cell::RefCell;

thread_local!(static WARNINGS: RefCell<Vec<String>> = RefCell::default());

struct Collector;

impl log::Log for Collector {
    fn enabled(&self, _metadata: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        WARNINGS.with_borrow_mut(|warnings| warnings.push(record.args().to_string()));
    }

    fn flush(&self) {}
}

pub fn during(work: impl FnOnce()) -> Vec<String> {
    let _ = log::set_logger(&Collector);
    log::set_max_level(log::LevelFilter::Warn);
    WARNINGS.take();
    work();
    WARNINGS.take()
}

#[track_caller]
pub fn expect_one(cause: &str, work: impl FnOnce()) {
    let warnings = during(work);
    assert!(matches!(&warnings[..], [only] if only.contains(cause)), "{cause}: {warnings:#?}");
}
