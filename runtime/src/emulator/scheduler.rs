//! Runs the threads of a launch, one at a time and in a scrambled order, so that a missing barrier shows.
//!
//! Threads that wait for each other are fibers. A block runs to its end before the next starts, except that in a
//! cooperative launch it gives way at each barrier across the grid.

use super::{MOST_THREADS_IN_A_BLOCK, POISON};
use crate::processor::Launch;
use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use std::ffi::{c_int, c_void};
use std::ptr::null;

const WARP: usize = 32;
/// A GPU allows a thread 512 kB. Pages that are never touched cost nothing.
const STACK_BYTES: usize = 640 << 10;

/// `offlow_emulator`, in `emulator.h`.
#[repr(C)]
pub(super) struct State {
    thread: [u32; 3],
    block: [u32; 3],
    block_size: [u32; 3],
    grid_size: [u32; 3],
    shared: *mut u8,
    lanes: *const u64,
    fiber: *const Yielder<u32, Meeting>,
    wait: extern "C" fn(*const Yielder<u32, Meeting>, c_int, u32, u64) -> u32,
    identity: u64,
    clock: u64,
    met: Met,
    static_shared: *mut u8,
    static_bytes: usize,
    shared_bytes: usize,
    stack_bytes: usize,
    loses_update: bool,
}

/// When a thread last met the others in each scope, by the state's clock.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Met {
    warp: u64,
    block: u64,
    grid: u64,
}

/// Unpacks a kernel's arguments, and runs it as one thread.
pub(super) type Body = unsafe extern "C" fn(*mut *mut c_void);

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    /// The lanes that take part.
    Warp(u32),
    Block,
    Grid,
}

/// What a thread waits for, and the value that it brings.
struct Meeting(Scope, u64);

extern "C" fn wait(fiber: *const Yielder<u32, Meeting>, scope: c_int, mask: u32, value: u64) -> u32 {
    let scope = [Scope::Warp(mask), Scope::Block, Scope::Grid][scope as usize];
    // SAFETY: the scheduler sets it to the running fiber's own, or to null in a kernel that names no way to wait.
    unsafe { fiber.as_ref() }.map_or(0, |fiber| fiber.suspend(Meeting(scope, value)))
}

enum Status {
    /// With what its `wait` returns.
    Ready(u32),
    Waiting(Meeting),
    Done,
}

struct Thread {
    fiber: Coroutine<u32, Meeting, (), DefaultStack>,
    yielder: *const Yielder<u32, Meeting>,
    status: Status,
    met: Met,
}

impl Thread {
    fn waits_at(&self, scope: Scope) -> Option<u64> {
        if let Status::Waiting(Meeting(at, value)) = self.status { (at == scope).then_some(value) } else { None }
    }

    fn is_done(&self) -> bool {
        matches!(self.status, Status::Done)
    }
}

struct Block {
    /// In the grid.
    position: usize,
    threads: Vec<Thread>,
    /// What each thread brought to its warp's last meeting.
    lanes: Vec<u64>,
    dynamic_shared: Vec<u128>,
    /// Its static shared memory, while other blocks run.
    saved: Vec<u8>,
}

pub(super) struct Scheduler<'a> {
    pub state: *mut State,
    pub body: Body,
    pub launch: &'a Launch,
    pub static_shared: *mut [u8],
    pub stacks: &'a mut Vec<DefaultStack>,
}

/// Even positions downwards, then odd ones upwards: each neighbour of a position runs before it in some cases and after
/// it in others.
fn scrambled(count: usize) -> impl Iterator<Item = usize> {
    (0..count).step_by(2).rev().chain((1..count).step_by(2))
}

fn volume(size: [u32; 3]) -> usize {
    size.iter().map(|&extent| extent as usize).product()
}

fn unflattened(position: usize, size: [u32; 3]) -> [u32; 3] {
    let (x, y) = (size[0] as usize, size[1] as usize);
    [(position % x) as u32, (position / x % y) as u32, (position / x / y) as u32]
}

impl Scheduler<'_> {
    /// A fault completes "the kernel ...".
    ///
    /// # Safety
    /// The pointers must be those of one loaded library, and the arguments those of the kernel.
    pub unsafe fn run(mut self, needs_fibers: bool) -> Result<(), String> {
        let Launch { grid: grid_size, block: block_size, cooperative, .. } = *self.launch;
        // SAFETY: the caller vouches for the pointer. The library starts it as zeros.
        let clock = unsafe { (*self.state).clock } + 1;
        let state = State {
            thread: [0; 3],
            block: [0; 3],
            block_size,
            grid_size,
            shared: std::ptr::null_mut(),
            lanes: null(),
            fiber: null(),
            wait,
            identity: 0,
            clock,
            met: Met { grid: clock, ..Met::default() },
            static_shared: self.static_shared.cast(),
            static_bytes: self.static_shared.len(),
            shared_bytes: self.launch.shared_bytes as usize,
            stack_bytes: STACK_BYTES,
            loses_update: false,
        };
        // SAFETY: as above.
        unsafe { self.state.write(state) };
        let mut positions = scrambled(volume(grid_size));
        match (needs_fibers, cooperative) {
            (false, _) => positions.for_each(|position| self.run_plainly(position)),
            (true, false) => positions.try_for_each(|position| self.run_together([position]))?,
            (true, true) => self.run_together(positions)?,
        }
        // SAFETY: as above.
        match unsafe { (*self.state).loses_update } {
            true => {
                Err("would lose updates: threads change one element with no atomic, and no barrier between them".into())
            }
            false => Ok(()),
        }
    }

    /// The time of a meeting that ends now.
    fn tick(&mut self) -> u64 {
        // SAFETY: `run`'s caller vouches for the state, and no thread is running.
        let clock = unsafe { &mut (*self.state).clock };
        *clock += 1;
        *clock
    }

    fn switch_to(&mut self, block: usize, thread: usize) {
        // SAFETY: as in `tick`.
        let state = unsafe { &mut *self.state };
        state.thread = unflattened(thread, self.launch.block);
        state.identity = block as u64 * u64::from(MOST_THREADS_IN_A_BLOCK) + thread as u64;
    }

    fn run_plainly(&mut self, position: usize) {
        let mut block = self.block(position);
        self.enter(&mut block);
        for thread in scrambled(volume(self.launch.block)) {
            self.switch_to(position, thread);
            // SAFETY: `run`'s caller vouches for both.
            unsafe { (self.body)(self.launch.arguments) };
        }
    }

    fn run_together(&mut self, positions: impl IntoIterator<Item = usize>) -> Result<(), String> {
        let mut blocks: Vec<_> = positions.into_iter().map(|position| self.block(position)).collect();
        let outcome = blocks.iter_mut().try_for_each(|block| self.start(block)).and_then(|()| self.finish(&mut blocks));
        for mut thread in blocks.into_iter().flat_map(|block| block.threads) {
            // SAFETY: a fiber's stack holds nothing that needs dropping.
            unsafe { thread.fiber.force_reset() };
            self.stacks.push(thread.fiber.into_stack());
        }
        outcome
    }

    fn finish(&mut self, blocks: &mut [Block]) -> Result<(), String> {
        loop {
            blocks.iter_mut().try_for_each(|block| self.advance(block))?;
            let threads = || blocks.iter().flat_map(|block| &block.threads);
            if threads().all(Thread::is_done) {
                return Ok(());
            }
            if !self.launch.cooperative {
                return Err("waits for the whole grid, but its launch is not cooperative".into());
            }
            if blocks.iter().any(|block| block.threads.iter().all(Thread::is_done)) {
                return Err("would hang: some blocks wait for the whole grid, and others have ended".into());
            }
            let waiting = blocks.iter_mut().flat_map(|block| &mut block.threads).filter(|thread| !thread.is_done());
            waiting.for_each(|thread| thread.status = Status::Ready(0));
            // SAFETY: as in `tick`.
            unsafe { (*self.state).met.grid = self.tick() };
        }
    }

    fn block(&self, position: usize) -> Block {
        let dynamic_shared = vec![u128::from_ne_bytes([POISON; 16]); self.launch.shared_bytes.div_ceil(16) as usize];
        Block {
            position,
            threads: vec![],
            lanes: vec![],
            dynamic_shared,
            saved: vec![POISON; self.static_shared.len()],
        }
    }

    fn start(&mut self, block: &mut Block) -> Result<(), String> {
        let (state, body, arguments) = (self.state, self.body, self.launch.arguments);
        for _ in 0..volume(self.launch.block) {
            let stack = self.stacks.pop().map_or_else(|| DefaultStack::new(STACK_BYTES), Ok);
            let stack = stack.map_err(|error| format!("has too many threads to emulate: {error}"))?;
            // SAFETY: `run`'s caller vouches for all three.
            let fiber = Coroutine::with_stack(stack, move |yielder, _| unsafe {
                (*state).fiber = yielder;
                body(arguments);
            });
            block.threads.push(Thread { fiber, yielder: null(), status: Status::Ready(0), met: Met::default() });
        }
        block.lanes = vec![0; block.threads.len().next_multiple_of(WARP)];
        Ok(())
    }

    fn enter(&mut self, block: &mut Block) {
        // SAFETY: `run`'s caller vouches for the pointers, and no thread is running.
        unsafe {
            (*self.static_shared).copy_from_slice(&block.saved);
            (*self.state).block = unflattened(block.position, self.launch.grid);
            (*self.state).shared = block.dynamic_shared.as_mut_ptr().cast();
        }
    }

    /// Runs a block until each of its threads has ended or waits for the grid.
    fn advance(&mut self, block: &mut Block) -> Result<(), String> {
        self.enter(block);
        loop {
            // Each warp goes as far as it can alone, as it may on a GPU.
            for first in scrambled(block.threads.len().div_ceil(WARP)).map(|warp| warp * WARP) {
                let end = block.threads.len().min(first + WARP);
                let (threads, lanes) = (&mut block.threads[first..end], &mut block.lanes[first..first + WARP]);
                loop {
                    for lane in scrambled(threads.len()) {
                        self.switch_to(block.position, first + lane);
                        self.resume(&mut threads[lane], lanes);
                    }
                    if !meet_in_warp(threads, lanes, self.tick()) {
                        break;
                    }
                }
            }
            let live = || block.threads.iter().filter(|thread| !thread.is_done());
            if live().all(|thread| thread.waits_at(Scope::Grid).is_some()) {
                // SAFETY: as in `enter`.
                block.saved.copy_from_slice(unsafe { &*self.static_shared });
                return Ok(());
            }
            let votes: Option<u64> = live().map(|thread| thread.waits_at(Scope::Block)).sum();
            let votes = votes.ok_or_else(|| {
                let index = unflattened(block.position, self.launch.grid);
                format!("would hang: the threads of block {index:?} wait at different barriers")
            })?;
            let now = self.tick();
            for thread in block.threads.iter_mut().filter(|thread| !thread.is_done()) {
                (thread.status, thread.met.block) = (Status::Ready(votes as u32), now);
            }
        }
    }

    fn resume(&mut self, thread: &mut Thread, lanes: &[u64]) {
        let Status::Ready(answer) = thread.status else { return };
        // SAFETY: `run`'s caller vouches for the state.
        unsafe {
            (*self.state).met = Met { grid: (*self.state).met.grid, ..thread.met };
            (*self.state).lanes = lanes.as_ptr();
            (*self.state).fiber = thread.yielder;
            thread.status = match thread.fiber.resume(answer) {
                CoroutineResult::Yield(meeting) => Status::Waiting(meeting),
                CoroutineResult::Return(()) => Status::Done,
            };
            thread.yielder = (*self.state).fiber;
        }
    }
}

/// Lets go each group of lanes whose members have all arrived or ended. Returns whether there was one.
fn meet_in_warp(threads: &mut [Thread], lanes: &mut [u64], now: u64) -> bool {
    let mut has_met = false;
    for first in 0..threads.len() {
        let Status::Waiting(Meeting(scope @ Scope::Warp(mask), _)) = threads[first].status else { continue };
        let members: Vec<_> =
            (0..threads.len()).filter(|&lane| mask >> lane & 1 == 1 && !threads[lane].is_done()).collect();
        if members.contains(&first) && members.iter().all(|&lane| threads[lane].waits_at(scope).is_some()) {
            let present = members.iter().map(|lane| 1 << lane).sum();
            for lane in members {
                lanes[lane] = threads[lane].waits_at(scope).unwrap_or_default();
                (threads[lane].status, threads[lane].met.warp) = (Status::Ready(present), now);
            }
            has_met = true;
        }
    }
    has_met
}
