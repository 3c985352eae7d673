//! Which streams last wrote and read a resource.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Mode;
use crate::Result;
use crate::stream::{Mark, Queue};

#[derive(Clone, Default)]
pub(crate) struct Usage {
    writer: Option<Mark>,
    /// The latest read on each queue since the write.
    readers: SmallVec<[Mark; 2]>,
}

impl Usage {
    /// Makes `queue` wait for the work that a new access would conflict with.
    pub fn order_before(&self, queue: &Arc<Queue>, mode: Mode) -> Result<()> {
        let readers = if mode == Mode::Write { &self.readers[..] } else { &[] };
        self.writer.iter().chain(readers).try_for_each(|mark| queue.wait_for(mark))
    }

    pub fn record(&mut self, mark: &Mark, mode: Mode) {
        match mode {
            Mode::Write => {
                if !self.writer.as_mut().is_some_and(|writer| writer.move_on_to(mark)) {
                    self.writer = Some(mark.clone());
                }
                self.readers.clear();
            }
            Mode::Read => {
                if !self.readers.iter_mut().any(|reader| reader.move_on_to(mark)) {
                    self.readers.retain(|reader| !reader.is_done());
                    self.readers.push(mark.clone());
                }
            }
        }
    }

    pub fn marks(&self) -> impl Iterator<Item = &Mark> {
        self.writer.iter().chain(&self.readers)
    }

    /// Blocks until every use has finished.
    pub fn wait(&self) -> Result<()> {
        self.marks().try_for_each(Mark::wait)
    }
}
