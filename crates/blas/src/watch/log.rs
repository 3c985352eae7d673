//! Where the trace, bench and profile logs go.

use std::collections::BTreeMap;
use std::ffi::{OsString, c_int};
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Once};

use parking_lot::Mutex;
use wavelane_hal::Error::{OverlappingOutput, Setting};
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
    writer: Mutex<Box<dyn Write + Send>>,
    /// The profile's lines, and how often each has come.
    counts: Mutex<BTreeMap<String, u64>>,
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
        Self { trace: Some(Sink::new(Box::new(to))), ..self }
    }

    /// Writes each valid call as a command line, which `wavelane replay` runs.
    pub fn bench(self, to: impl Write + Send + 'static) -> Self {
        Self { bench: Some(Sink::new(Box::new(to))), ..self }
    }

    /// Writes each distinct call with its count, when the last handle with this log is dropped.
    pub fn profile(self, to: impl Write + Send + 'static) -> Self {
        Self { profile: Some(Sink::new(Box::new(to))), ..self }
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

    pub(super) fn is_on(&self) -> bool {
        self.trace.is_some() || self.bench.is_some() || self.profile.is_some()
    }

    pub(crate) fn write_trace(&self, call: &Call, blas: &Blas) {
        if let Some(sink) = &self.trace {
            sink.write(call.trace_line(determinism(blas)));
        }
        if let Some(sink) = &self.profile {
            *sink.counts.lock().entry(call.profile_line(determinism(blas))).or_default() += 1;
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
    blas.handle.policy().allowed_determinism()
}

impl Sink {
    fn new(writer: Box<dyn Write + Send>) -> Arc<Self> {
        Arc::new(Self { writer: Mutex::new(writer), counts: Mutex::default() })
    }

    /// The file is emptied when the process first opens it.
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
            File::create(path).inspect_err(complain).ok()
        };
        let new = || {
            open().map_or_else(
                || Self::new(Box::new(std::io::stderr())),
                |file| Self::new(Box::new(file)),
            )
        };
        SHARED
            .lock()
            .entry(setting.as_ref().map(|found| found.1.clone()))
            .or_insert_with(new)
            .clone()
    }

    fn write(&self, line: String) {
        let mut writer = self.writer.lock();
        if let Err(error) = writer.write_all((line + "\n").as_bytes()).and_then(|()| writer.flush())
        {
            log::warn!("a BLAS log has stopped: {error}");
            *writer = Box::new(std::io::sink());
        }
    }

    fn write_profile(&self) {
        for (line, count) in std::mem::take(&mut *self.counts.lock()) {
            self.write(format!("{line}, call_count: {count} }}"));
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
