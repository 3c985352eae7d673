//! Where the trace, bench and profile logs go.

use std::collections::BTreeMap;
use std::ffi::{OsString, c_int};
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};

use parking_lot::Mutex;
use wavelane_hal::Error::{OverlappingOutput, Setting};
use wavelane_kcache::file;
use wavelane_kcache::select::Determinism;

use crate::classic::Call;
use crate::{Blas, Error, Result, settings};

/// A handle's logs, in rocBLAS's formats. Each line is written whole, and at once.
///
/// ```
/// # use wavelane_blas::{Blas, Device, Log};
/// let mut blas = Blas::new(&Device::cpu().stream()?)?;
/// blas.set_log(Log::new().bench(std::io::stdout()));
/// # Ok::<(), wavelane_blas::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Log {
    trace: Option<Arc<Sink>>,
    bench: Option<Arc<Sink>>,
    profile: Option<Arc<Sink>>,
}

struct Sink {
    target: Target,
    has_failed: AtomicBool,
    /// The process that made it. Any other is a fork, which may never run its exit handlers.
    process: u32,
    /// The profile's lines, and how often each has come.
    counts: Mutex<BTreeMap<String, u64>>,
}

enum Target {
    /// Opened to append, so that one write adds one whole line, whichever processes share it.
    File(File, PathBuf),
    StandardError,
    Writer(Mutex<Box<dyn Write + Send>>),
}

/// What the environment has named, so that handles share a file. `None` is standard error.
static SHARED: Mutex<BTreeMap<Option<OsString>, Arc<Sink>>> = Mutex::new(BTreeMap::new());

impl Log {
    /// No logs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes each call with its arguments, before it is checked.
    pub fn trace(self, to: impl Write + Send + 'static) -> Self {
        Self { trace: Some(Sink::of_writer(to)), ..self }
    }

    /// Writes each valid call as a command line, which `wavelane replay` runs.
    pub fn bench(self, to: impl Write + Send + 'static) -> Self {
        Self { bench: Some(Sink::of_writer(to)), ..self }
    }

    /// Writes each distinct call with its count, when the last handle with this log is dropped.
    pub fn profile(self, to: impl Write + Send + 'static) -> Self {
        Self { profile: Some(Sink::of_writer(to)), ..self }
    }

    pub(super) fn from_env() -> Result<Self> {
        let layers =
            settings::number(&["WAVELANE_BLAS_LOG", "ROCBLAS_LAYER"])?.map_or(0, |found| found.1);
        let layer = |bit: usize, [ours, theirs]: [&'static str; 2]| {
            let names = [ours, "WAVELANE_BLAS_LOG_PATH", theirs, "ROCBLAS_LOG_PATH"];
            (layers & bit != 0).then(|| Sink::shared(settings::first(&names)))
        };
        Ok(Self {
            trace: layer(1, ["WAVELANE_BLAS_TRACE_PATH", "ROCBLAS_LOG_TRACE_PATH"]),
            bench: layer(2, ["WAVELANE_BLAS_BENCH_PATH", "ROCBLAS_LOG_BENCH_PATH"]),
            profile: layer(4, ["WAVELANE_BLAS_PROFILE_PATH", "ROCBLAS_LOG_PROFILE_PATH"]),
        })
    }

    pub(super) fn without(self, spared: &Path) -> Self {
        let is_elsewhere = |sink: &Arc<Sink>| !matches!(&sink.target, Target::File(_, path) if file::is_same(path, spared));
        let [trace, bench, profile] =
            [self.trace, self.bench, self.profile].map(|sink| sink.filter(is_elsewhere));
        Self { trace, bench, profile }
    }

    pub(super) fn is_on(&self) -> bool {
        self.trace.is_some() || self.bench.is_some() || self.profile.is_some()
    }

    pub(crate) fn write_trace(&self, call: &Call, blas: &Blas) {
        if let Some(sink) = &self.trace {
            sink.write(call.trace_line(determinism(blas)));
        }
        if let Some(sink) = &self.profile {
            sink.count(call.profile_line(determinism(blas)));
        }
    }

    /// A call that was refused for its arguments could not be replayed.
    pub(crate) fn write_bench(&self, call: &Call, blas: &Blas, outcome: &Result<()>) {
        let is_refused = matches!(
            outcome,
            Err(Error::Shape { .. }
                | Error::Invalid { .. }
                | Error::Device(OverlappingOutput { .. }))
        );
        if let Some(sink) = self.bench.as_ref().filter(|_| !is_refused) {
            sink.write(call.bench_line(determinism(blas)));
        }
    }
}

fn determinism(blas: &Blas) -> Determinism {
    blas.context.policy().allowed_determinism()
}

impl Sink {
    fn new(target: Target) -> Arc<Self> {
        let (has_failed, counts) = Default::default();
        Arc::new(Self { target, has_failed, process: std::process::id(), counts })
    }

    fn of_writer(writer: impl Write + Send + 'static) -> Arc<Self> {
        Self::new(Target::Writer(Mutex::new(Box::new(writer))))
    }

    fn shared(setting: Option<(&'static str, OsString)>) -> Arc<Self> {
        static AT_EXIT: Once = Once::new();
        // SAFETY: the handler is a plain function that does not unwind.
        AT_EXIT.call_once(|| _ = unsafe { atexit(write_shared_profiles) });

        let open = || {
            let (variable, path) = setting.as_ref()?;
            let complain = |error: &std::io::Error| {
                let reason = format!("cannot write {}: {error}", path.display());
                log::warn!("{}; logging to standard error", Setting { variable, reason });
            };
            let file = File::options().create(true).append(true).open(path);
            Some(Target::File(file.inspect_err(complain).ok()?, path.into()))
        };
        let new = || Self::new(open().unwrap_or(Target::StandardError));
        let _no_fork = wavelane_hal::fork::postpone();
        SHARED
            .lock()
            .entry(setting.as_ref().map(|found| found.1.clone()))
            .or_insert_with(new)
            .clone()
    }

    fn write(&self, line: String) {
        if self.has_failed.load(Ordering::Relaxed) {
            return;
        }
        let send =
            |to: &mut dyn Write| to.write_all((line + "\n").as_bytes()).and_then(|()| to.flush());
        let outcome = match &self.target {
            Target::File(file, _) => send(&mut &*file),
            Target::StandardError => send(&mut std::io::stderr()),
            Target::Writer(writer) => send(&mut *writer.lock()),
        };
        if let Err(error) = outcome {
            self.has_failed.store(true, Ordering::Relaxed);
            log::warn!("a BLAS log has stopped: {error}");
        }
    }

    fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    fn count(&self, line: String) {
        if self.is_inherited() {
            self.write_count(line, 1);
        } else {
            *self.counts.lock().entry(line).or_default() += 1;
        }
    }

    fn write_count(&self, line: String, count: u64) {
        self.write(format!("{line}, call_count: {count} }}"));
    }

    /// A fork leaves the counts that it has inherited to its parent.
    fn write_profile(&self) {
        if !self.is_inherited() {
            let counts = std::mem::take(&mut *self.counts.lock());
            counts.into_iter().for_each(|(line, count)| self.write_count(line, count));
        }
    }
}

unsafe extern "C" {
    fn atexit(handler: extern "C" fn()) -> c_int;
}

/// Programs often leave without destroying their handles.
extern "C" fn write_shared_profiles() {
    SHARED.lock().values().for_each(|sink| sink.write_profile());
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.write_profile();
    }
}

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sink")
    }
}
