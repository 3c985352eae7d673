//! What a handle may do around each routine: log it, and look for bad numbers.

mod log;
mod numerics;

pub use log::Log;
pub use numerics::{NumericsCheck, NumericsFault};

use std::path::Path;
use std::sync::Arc;

use crate::classic::Call;
use crate::routine::Invocation;
use crate::settings::or_ignored;
use crate::{Blas, Result};

#[derive(Debug, Clone, Default)]
pub(crate) struct Watch {
    log: Log,
    numerics: NumericsCheck,
}

impl Watch {
    pub fn from_env() -> Result<Option<Arc<Self>>> {
        Ok(Self { log: Log::from_env()?, numerics: NumericsCheck::from_env()? }.if_on())
    }

    pub fn lenient() -> Option<Arc<Self>> {
        let numerics = or_ignored(NumericsCheck::from_env()).only_reporting();
        Self { log: or_ignored(Log::from_env()), numerics }.if_on()
    }

    fn if_on(self) -> Option<Arc<Self>> {
        (self.log.is_on() || self.numerics.is_on()).then(|| Arc::new(self))
    }
}

impl Blas {
    /// Logs the calls of this handle and its later clones here, instead of where the environment
    /// says.
    pub fn set_log(&mut self, log: Log) {
        self.watch = Watch { log, ..self.watch.as_deref().cloned().unwrap_or_default() }.if_on();
    }

    /// Ends those of the environment's logs that go to this file, such as one that is being read.
    pub fn stop_logging_to(&mut self, file: &Path) {
        if let Some(watch) = &self.watch {
            self.set_log(watch.log.clone().without(file));
        }
    }

    /// Checks inputs and outputs like this, instead of as the environment says.
    pub fn set_numerics_check(&mut self, numerics: NumericsCheck) {
        self.watch =
            Watch { numerics, ..self.watch.as_deref().cloned().unwrap_or_default() }.if_on();
    }

    /// Whether its calls are logged or checked.
    pub fn is_watched(&self) -> bool {
        self.watch.is_some()
    }

    pub(crate) fn log(&self) -> Option<&Log> {
        self.watch.as_ref().map(|watch| &watch.log).filter(|log| log.is_on() && self.computes())
    }

    pub(crate) fn without_log(&self) -> Self {
        let mut unlogged = self.clone();
        unlogged.set_log(Log::new());
        unlogged
    }

    #[inline]
    pub(crate) fn watched(
        &self,
        call: &Invocation<'_>,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(watch) = self.watch.as_ref().filter(|_| self.computes()) else { return work() };
        let logged = self.log().map(|log| (log, Call::describing(call)));
        logged.inspect(|(log, classic)| log.write_trace(classic, self));
        let outcome = (watch.numerics.check_inputs(self, call))
            .and_then(|()| work())
            .and_then(|()| watch.numerics.check_outputs(self, call));
        logged.inspect(|(log, classic)| log.write_bench(classic, self, &outcome));
        outcome
    }
}
