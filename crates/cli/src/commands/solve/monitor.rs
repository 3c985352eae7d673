//! Keeping the residual history, and showing progress on a terminal.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use wavelane_sparse::{Event, Progress};

use super::advice::pairing;

const REDRAW: Duration = Duration::from_millis(100);

pub struct Monitor {
    /// Draws on standard error, and only if that is a terminal.
    bar: ProgressBar,
    last_shown: Instant,
    history: Vec<f64>,
}

impl Monitor {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {msg}");
        let bar = ProgressBar::new_spinner().with_message("setting up");
        let bar = bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        if !bar.is_hidden() {
            bar.enable_steady_tick(REDRAW);
        }
        Self { bar, last_shown: Instant::now(), history: Vec::new() }
    }

    pub fn note(&mut self, event: Event) -> ControlFlow<()> {
        match event {
            Event::SetUp(method, kind) => {
                self.bar.set_message(format!("setting up {}", pairing(method, kind)))
            }
            // A solve that takes over from another starts where that one ended.
            Event::Iteration(Progress { iteration: 0, .. }) if !self.history.is_empty() => {}
            Event::Iteration(Progress { iteration, residual, .. }) => {
                self.history.push(residual);
                if iteration == 0 || self.last_shown.elapsed() >= REDRAW {
                    self.bar.set_message(format!("iteration {iteration}, residual {residual:.2e}"));
                    self.last_shown = Instant::now();
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    pub fn finish(self) -> Vec<f64> {
        self.bar.finish_and_clear();
        self.history
    }
}
