//! Every MPI call, and how ranks get out of one when another has failed.
//!
//! A rank that fails sends the others an alarm, which they listen for whenever they wait. All then
//! agree on one error, and complete the messages that were under way, so the link works again.

use std::mem::ManuallyDrop;
use std::thread::{self, ThreadId};

use mpi::collective::SystemOperation;
use mpi::environment::{Threading, is_finalized, is_initialized, threading_support};
use mpi::request::{LocalScope, Request, scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;
use mpi::{Rank, Tag};
use smallvec::SmallVec;

use crate::error::invalid;
use crate::{Error, Result};

/// MPI counts in 32 bits.
const LONGEST_MESSAGE: usize = 1 << 30;
/// After these, a waiting rank lets others have its core.
const EAGER_POLLS: usize = 64;
const NOTHING: &[u8] = &[];

/// What one rank has sent so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Messages to single ranks.
    pub messages: u64,
    /// Their bytes.
    pub bytes: u64,
    /// Sums over all ranks.
    pub reductions: u64,
    /// This rank's terms in them, in bytes.
    pub reduced_bytes: u64,
}

impl Traffic {
    /// What was sent after an earlier count.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            messages: self.messages.saturating_sub(earlier.messages),
            bytes: self.bytes.saturating_sub(earlier.bytes),
            reductions: self.reductions.saturating_sub(earlier.reductions),
            reduced_bytes: self.reduced_bytes.saturating_sub(earlier.reduced_bytes),
        }
    }
}

enum Health {
    Good,
    /// The others have not been told yet.
    FailedHere(String),
    Agreed {
        rank: usize,
        message: String,
    },
}

/// The messages to and from one other rank.
#[derive(Clone, Copy, Default)]
struct Counters {
    sent: u64,
    awaited: u64,
}

pub(super) struct Link {
    data: ManuallyDrop<SimpleCommunicator>,
    /// For alarms and recovery, which must not queue behind unfinished work.
    control: ManuallyDrop<SimpleCommunicator>,
    /// The one thread that may call MPI, unless any may.
    home: Option<ThreadId>,
    rank: usize,
    tallies: Vec<Counters>,
    health: Health,
    /// The calls of `together` that are running.
    depth: usize,
    pub traffic: Traffic,
}

// SAFETY: communicators belong to the process, and are used only on a thread that MPI allows.
unsafe impl Send for Link {}

impl Link {
    pub fn new(communicator: &impl Communicator) -> Result<Self> {
        expect_running()?;
        Ok(Self {
            data: ManuallyDrop::new(communicator.duplicate()),
            control: ManuallyDrop::new(communicator.duplicate()),
            home: (threading_support() < Threading::Serialized).then(|| thread::current().id()),
            rank: communicator.rank() as usize,
            tallies: vec![Counters::default(); communicator.size() as usize],
            health: Health::Good,
            depth: 0,
            traffic: Traffic::default(),
        })
    }

    fn expect_callable(&self) -> Result<()> {
        if self.home.is_some_and(|home| home != thread::current().id()) {
            return Err(invalid("thread", "MPI needs Threading::Serialized to serve a second one"));
        }
        expect_running()
    }

    fn expect_healthy(&self) -> Result<()> {
        match &self.health {
            Health::Good => Ok(()),
            Health::FailedHere(message) => {
                Err(Error::Rank { rank: self.rank, message: message.clone() })
            }
            Health::Agreed { rank, message } => {
                Err(Error::Rank { rank: *rank, message: message.clone() })
            }
        }
    }

    fn expect_ready(&self) -> Result<()> {
        self.expect_callable().and_then(|()| self.expect_healthy())
    }

    pub fn enter(&mut self) -> Result<()> {
        self.expect_ready().map(|()| self.depth += 1)
    }

    /// Only the outermost call tells the others, so that its error has gathered all its context.
    pub fn leave(&mut self, failure: Option<String>) -> Result<()> {
        if let (Some(message), Health::Good | Health::FailedHere(_)) = (failure, &self.health) {
            self.health = Health::FailedHere(message);
        }
        let outcome = if self.depth == 1 { self.conclude() } else { Ok(()) };
        self.depth -= 1;
        outcome
    }

    fn conclude(&mut self) -> Result<()> {
        self.expect_callable()?;
        if let Health::FailedHere(message) = &self.health {
            self.raise(message.clone());
        }
        let outcome = self.barrier();
        self.health = Health::Good;
        outcome
    }

    pub fn sum(&mut self, values: &mut [f64]) -> Result<()> {
        self.expect_ready()?;
        if values.is_empty() {
            return Ok(());
        }
        let terms = SmallVec::<[f64; 64]>::from_slice(values);
        scope(|scope| {
            let add = SystemOperation::sum();
            let request = self.data.immediate_all_reduce_into(scope, &terms[..], values, add);
            self.wait(request, terms.len());
        });
        self.expect_healthy()?;
        self.traffic.reductions += 1;
        self.traffic.reduced_bytes += size_of_val(&terms[..]) as u64;
        Ok(())
    }

    /// Once this has passed, no rank can fail before it has made the next MPI call.
    pub fn barrier(&mut self) -> Result<()> {
        self.sum(&mut [0.0])
    }

    pub fn all_gather(&mut self, own: &[u8], all: &mut [u8]) -> Result<()> {
        self.barrier()?;
        scope(|scope| poll(self.data.immediate_all_gather_into(scope, own, all), || {}));
        Ok(())
    }

    pub fn all_to_all(&mut self, to_each: &[u64], from_each: &mut [u64]) -> Result<()> {
        self.barrier()?;
        scope(|scope| poll(self.data.immediate_all_to_all_into(scope, to_each, from_each), || {}));
        Ok(())
    }

    /// Starts the messages, does the work, and waits for them. Each comes with the other's rank.
    pub fn exchange<'a>(
        &mut self,
        outgoing: &mut dyn Iterator<Item = (usize, &'a [u8])>,
        incoming: &mut dyn Iterator<Item = (usize, &'a mut [u8])>,
        meanwhile: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        self.expect_ready()?;
        scope(|scope| {
            let mut requests = SmallVec::<[_; 16]>::new();
            for (rank, bytes) in incoming {
                for part in bytes.chunks_mut(LONGEST_MESSAGE) {
                    self.tallies[rank].awaited += 1;
                    let source = self.data.process_at_rank(rank as Rank);
                    requests.push(source.immediate_receive_into(scope, part));
                }
            }
            for (rank, bytes) in outgoing {
                for part in bytes.chunks(LONGEST_MESSAGE) {
                    self.tallies[rank].sent += 1;
                    self.traffic.messages += 1;
                    self.traffic.bytes += part.len() as u64;
                    let target = self.data.process_at_rank(rank as Rank);
                    requests.push(target.immediate_send(scope, part));
                }
            }
            let outcome = meanwhile();
            requests.into_iter().for_each(|request| self.wait(request, 0));
            self.expect_healthy().and(outcome)
        })
    }

    /// `terms` is the length of the sum that the request stands for, if it is one.
    fn wait<'a, D: ?Sized>(&mut self, request: Request<'a, D, &LocalScope<'a>>, terms: usize) {
        poll(request, || {
            let is_listening = self.depth > 0 && matches!(self.health, Health::Good);
            let alarm = || self.control.any_process().immediate_probe_with_tag(self.alarm_tag());
            if is_listening && alarm().is_some() {
                self.recover(None, terms);
            }
        });
    }

    /// A rank may fail just after a sum that others still wait for. They hear of it only once
    /// they have that sum too, so that all stop between the same two.
    fn alarm_tag(&self) -> Tag {
        (self.traffic.reductions % 2) as Tag
    }

    fn raise(&mut self, message: String) {
        scope(|scope| {
            let others = (0..self.tallies.len()).filter(|&rank| rank != self.rank);
            let alarm = |rank: usize| {
                let target = self.control.process_at_rank(rank as Rank);
                target.immediate_send_with_tag(scope, NOTHING, self.alarm_tag())
            };
            let alarms: Vec<_> = others.map(alarm).collect();
            self.recover(Some(message), 0);
            alarms.into_iter().for_each(Request::wait_without_status);
        });
    }

    /// All ranks come here after an alarm. It leaves every open request able to complete.
    fn recover(&mut self, failure: Option<String>, own_terms: usize) {
        let count = self.tallies.len();
        let own = [failure.as_ref().map_or(0, |message| 1 + message.len()), own_terms];
        let mut all = vec![0usize; 2 * count];
        self.control.all_gather_into(&own[..], &mut all[..]);
        let failed = || (0..count).filter(|rank| all[2 * rank] > 0);
        for rank in failed().filter(|&rank| rank != self.rank) {
            self.control.process_at_rank(rank as Rank).receive_vec::<u8>();
        }

        let rank = failed().next().unwrap_or(0);
        let mut message = failure.unwrap_or_default().into_bytes();
        message.resize(all[2 * rank].saturating_sub(1), 0);
        self.control.process_at_rank(rank as Rank).broadcast_into(&mut message[..]);
        self.health = Health::Agreed { rank, message: String::from_utf8_lossy(&message).into() };

        self.settle_messages();
        let terms = all.iter().skip(1).step_by(2).copied().max().unwrap_or(0);
        if terms > own_terms {
            let (zeros, mut sums) = (vec![0.0; terms], vec![0f64; terms]);
            scope(|scope| {
                let add = SystemOperation::sum();
                self.data.immediate_all_reduce_into(scope, &zeros[..], &mut sums[..], add).wait();
            });
        }
    }

    /// Takes what others have sent in vain, and sends them nothing in place of what they await.
    fn settle_messages(&mut self) {
        let own: Vec<_> = self.tallies.iter().flat_map(|own| [own.sent, own.awaited]).collect();
        let mut theirs = vec![0u64; own.len()];
        self.control.all_to_all_into(&own[..], &mut theirs[..]);
        for (rank, (own, theirs)) in self.tallies.iter_mut().zip(theirs.chunks(2)).enumerate() {
            let (other, own) = (self.data.process_at_rank(rank as Rank), std::mem::take(own));
            (own.awaited..theirs[0]).for_each(|_| drop(other.receive_vec::<u8>()));
            (own.sent..theirs[1]).for_each(|_| other.send(NOTHING));
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // Freeing a communicator after MPI has ended would abort.
        if self.expect_callable().is_ok() {
            // SAFETY: neither is used again.
            unsafe {
                ManuallyDrop::drop(&mut self.data);
                ManuallyDrop::drop(&mut self.control);
            }
        }
    }
}

fn expect_running() -> Result<()> {
    let is_running = is_initialized() && !is_finalized();
    is_running.then_some(()).ok_or_else(|| invalid("communicator", "MPI is not running"))
}

fn poll<'a, D: ?Sized>(mut request: Request<'a, D, &LocalScope<'a>>, mut idle: impl FnMut()) {
    for polls in 0.. {
        let Err(open) = request.test() else { return };
        request = open;
        if polls >= EAGER_POLLS {
            idle();
            thread::yield_now();
        }
    }
}
