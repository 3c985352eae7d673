//! Scheduling the threads of one block.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::mbarrier::Barrier;
use super::{Launch, Machine, coordinates};
use crate::architecture::Architecture;
use crate::guarded::Guarded;

const STACK_BYTES: usize = 128 << 10;

/// Why a thread is not running.
#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Ready,
    AtWaveBarrier,
    AtBlockBarrier,
    AwaitingPhase(*const Barrier, u32),
    Faulted,
    Finished,
}

/// Asynchronous operations, put off until the thread waits for them.
#[derive(Default)]
pub struct Groups {
    pub open: Vec<Box<dyn FnOnce()>>,
    pub committed: VecDeque<Vec<Box<dyn FnOnce()>>>,
}

pub struct Thread {
    pub yielder: *const Yielder<(), State>,
    pub exchanges: usize,
    pub groups: [Groups; 2],
}

/// What the callbacks of a running thread reach.
pub struct Block {
    pub machine: Machine,
    pub architecture: &'static Architecture,
    pub dynamic_shared: Guarded,
    pub static_shared: Vec<(*const c_void, Guarded)>,
    /// Two rounds, so that a lane may start an exchange while others still read the last.
    pub exchanged: [Vec<u32>; 2],
    pub threads: Vec<Thread>,
    pub running: usize,
    pub fault: Option<String>,
}

type Fiber = Coroutine<(), State, (), DefaultStack>;

thread_local! {
    static BLOCK: Cell<*mut Block> = const { Cell::new(ptr::null_mut()) };
    static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

/// Lends the running block. `look` may not suspend the thread or call this again.
pub fn with_block<R>(look: impl FnOnce(&mut Block) -> R) -> R {
    // SAFETY: `Block::run` sets the pointer, and itself uses the block only through here.
    look(unsafe { &mut *BLOCK.get() })
}

pub fn suspend(state: State) {
    let yielder = with_block(|block| block.threads[block.running].yielder);
    // SAFETY: this is the yielder of the fiber that is running.
    unsafe { (*yielder).suspend(state) }
}

/// Ends the launch. The thread is never resumed.
pub fn fault(message: impl Into<String>) {
    with_block(|block| block.fault = Some(message.into()));
    suspend(State::Faulted);
}

impl Block {
    pub fn new(launch: &Launch, architecture: &'static Architecture) -> Result<Self, String> {
        let dynamic_shared = Guarded::new(launch.shared_bytes).ok_or("cannot map shared memory")?;
        let threads = coordinates(launch.block).count().next_multiple_of(architecture.wave_size);
        Ok(Self {
            machine: Machine::new(launch.grid, launch.block, dynamic_shared.start()),
            architecture,
            dynamic_shared,
            static_shared: Vec::new(),
            exchanged: [vec![0; threads], vec![0; threads]],
            threads: Vec::new(),
            running: 0,
            fault: None,
        })
    }

    pub fn run(&mut self, launch: &Launch, index: [u32; 3]) -> Result<(), String> {
        self.machine.block = index;
        self.dynamic_shared.poison();
        self.static_shared.iter().for_each(|(_, memory)| memory.poison());
        let ids: Vec<_> = coordinates(launch.block).collect();
        let thread = |_| Thread { yielder: ptr::null(), exchanges: 0, groups: Default::default() };
        self.threads = ids.iter().map(thread).collect();
        let wave_size = self.architecture.wave_size;
        BLOCK.set(self);

        let arguments: Vec<_> =
            launch.arguments.iter().map(|value| value.as_ptr().cast()).collect();
        let fibers =
            ids.iter().map(|_| spawn(launch, arguments.as_ptr())).collect::<Result<_, _>>()?;
        let mut scheduler = Scheduler { states: vec![State::Ready; ids.len()], ids, fibers };
        let outcome = scheduler.run(wave_size);
        for mut fiber in scheduler.fibers {
            // SAFETY: a thread that is cut short has only plain data on its stack.
            unsafe { fiber.force_reset() };
            STACKS.with_borrow_mut(|stacks| stacks.push(fiber.into_stack()));
        }
        outcome.map_err(|fault| format!("in block {index:?}, {fault}"))
    }
}

fn spawn(launch: &Launch, arguments: *const *const c_void) -> Result<Fiber, String> {
    let stack = STACKS.with_borrow_mut(Vec::pop).map_or_else(|| DefaultStack::new(STACK_BYTES), Ok);
    let run = launch.kernel.entry.run;
    Ok(Coroutine::with_stack(stack.map_err(|error| error.to_string())?, move |yielder, ()| {
        let machine = with_block(|block| {
            block.threads[block.running].yielder = yielder;
            &raw const block.machine
        });
        // SAFETY: the arguments were copied to the sizes of the kernel's parameters.
        unsafe { run(machine, arguments) };
        let is_busy = |groups: &Groups| !groups.open.is_empty() || !groups.committed.is_empty();
        if with_block(|block| block.threads[block.running].groups.iter().any(is_busy)) {
            fault("a thread ended with asynchronous work outstanding");
        }
    }))
}

struct Scheduler {
    ids: Vec<[u32; 3]>,
    fibers: Vec<Fiber>,
    states: Vec<State>,
}

impl Scheduler {
    fn run(&mut self, wave_size: usize) -> Result<(), String> {
        let threads = self.states.len();
        while self.states.iter().any(|&state| state != State::Finished) {
            let mut progressed = false;
            for first in (0..threads).step_by(wave_size) {
                let wave = first..threads.min(first + wave_size);
                while self.advance(wave.clone())?
                    | release(&mut self.states[wave.clone()], State::AtWaveBarrier)
                {
                    progressed = true;
                }
            }
            if !release(&mut self.states, State::AtBlockBarrier) && !progressed {
                return Err("every thread waits for another".to_owned());
            }
        }
        Ok(())
    }

    /// Runs each of these threads that can run, and says whether any could.
    fn advance(&mut self, threads: std::ops::Range<usize>) -> Result<bool, String> {
        let mut progressed = false;
        for thread in threads {
            match self.states[thread] {
                State::Ready => {}
                State::AwaitingPhase(barrier, parity) if has_passed(barrier, parity) => {}
                _ => continue,
            }
            progressed = true;
            with_block(|block| (block.running, block.machine.thread) = (thread, self.ids[thread]));
            self.states[thread] = match self.fibers[thread].resume(()) {
                CoroutineResult::Yield(state) => state,
                CoroutineResult::Return(()) => State::Finished,
            };
            if let Some(fault) = with_block(|block| block.fault.take()) {
                return Err(format!("thread {thread}: {fault}"));
            }
        }
        Ok(progressed)
    }
}

/// Opens a barrier that every unfinished thread has reached.
fn release(states: &mut [State], barrier: State) -> bool {
    let is_open =
        states.contains(&barrier) && states.iter().all(|&s| s == barrier || s == State::Finished);
    if is_open {
        states
            .iter_mut()
            .filter(|state| **state == barrier)
            .for_each(|state| *state = State::Ready);
    }
    is_open
}

fn has_passed(barrier: *const Barrier, parity: u32) -> bool {
    // SAFETY: the barrier is in the shared memory of the running block.
    unsafe { (*barrier).has_passed(parity) }
}
