//! What a kernel calls for anything that involves other threads or special hardware.
#![allow(unsafe_op_in_unsafe_fn, reason = "every pointer here is a kernel's, and as good as it is")]

use std::ffi::{CStr, c_char, c_void};

use half::f16;

use super::TensorMap;
use super::block::{Groups, State, fault, suspend, with_block};
use super::mbarrier::Barrier;
use super::wgmma::WarpgroupProduct;
use crate::guarded::Guarded;

/// Mirrors `Machine` in runtime.h.
#[repr(C)]
pub struct Machine {
    pub thread: [u32; 3],
    pub block: [u32; 3],
    block_size: [u32; 3],
    grid_size: [u32; 3],
    dynamic_shared: *mut u8,
    callbacks: [*const (); 15],
}

impl Machine {
    pub fn new(grid_size: [u32; 3], block_size: [u32; 3], dynamic_shared: *mut u8) -> Self {
        let callbacks = [
            report_fault as _,
            sync_block as _,
            exchange as _,
            static_shared as _,
            f16_to_f32 as _,
            f32_to_f16 as _,
            shared_address as _,
            barrier_init as _,
            barrier_arrive as _,
            barrier_wait as _,
            load_tile as _,
            store_tile as _,
            product as _,
            commit as _,
            wait_groups as _,
        ];
        Self { thread: [0; 3], block: [0; 3], block_size, grid_size, dynamic_shared, callbacks }
    }
}

/// Mirrors `Unit` in hopper.h.
#[derive(Clone, Copy)]
#[repr(C)]
enum Unit {
    Stores,
    Products,
}

fn with_groups<R>(unit: Unit, look: impl FnOnce(&mut Groups) -> R) -> R {
    with_block(|block| look(&mut block.threads[block.running].groups[unit as usize]))
}

unsafe extern "C" fn report_fault(message: *const c_char) {
    fault(CStr::from_ptr(message).to_string_lossy());
}

extern "C" fn sync_block() {
    suspend(State::AtBlockBarrier);
}

/// Waits for the wave, and returns the value that each of its lanes gave.
extern "C" fn exchange(value: u32) -> *const u32 {
    let values = with_block(|block| {
        let (thread, wave_size) = (block.running, block.architecture.wave_size);
        block.threads[thread].exchanges += 1;
        let round = &mut block.exchanged[block.threads[thread].exchanges % 2];
        round[thread] = value;
        round[thread / wave_size * wave_size..].as_ptr()
    });
    suspend(State::AtWaveBarrier);
    values
}

extern "C" fn static_shared(key: *const c_void, bytes: usize) -> *mut u8 {
    let found = with_block(|block| {
        if let Some((_, memory)) = block.static_shared.iter().find(|(known, _)| *known == key) {
            return Some(memory.start());
        }
        let total =
            bytes + block.static_shared.iter().map(|(_, memory)| memory.len()).sum::<usize>();
        let limits = block.architecture;
        let fits = total <= limits.static_shared_bytes
            && total + block.dynamic_shared.len() <= limits.shared_bytes;
        block.static_shared.push((key, Guarded::new(bytes).filter(|_| fits)?));
        block.static_shared.last().map(|(_, memory)| memory.start())
    });
    found.unwrap_or_else(|| {
        fault("the kernel needs more shared memory than the device has");
        std::ptr::null_mut()
    })
}

extern "C" fn f16_to_f32(bits: u16) -> f32 {
    f16::from_bits(bits).to_f32()
}

extern "C" fn f32_to_f16(value: f32) -> u16 {
    f16::from_f32(value).to_bits()
}

fn shared_origin() -> *mut u8 {
    with_block(|block| block.dynamic_shared.origin())
}

extern "C" fn shared_address(pointer: *const u8) -> u32 {
    (pointer as usize).wrapping_sub(shared_origin() as usize) as u32
}

unsafe extern "C" fn barrier_init(barrier: *mut Barrier, arrivals: u32) {
    barrier.write(Barrier::new(arrivals));
}

extern "C" fn barrier_arrive(barrier: &mut Barrier, expected_bytes: u32) {
    barrier.arrive(expected_bytes).unwrap_or_else(fault);
}

unsafe extern "C" fn barrier_wait(barrier: *const Barrier, parity: u32) {
    if !(*barrier).has_passed(parity) {
        suspend(State::AwaitingPhase(barrier, parity));
    }
}

unsafe extern "C" fn load_tile(
    into: *mut u8,
    map: &TensorMap,
    barrier: &mut Barrier,
    at: &[i32; 5],
    taps: &[i32; 3],
) {
    match map.load(into, *at, *taps) {
        Ok(bytes) => barrier.receive(bytes),
        Err(message) => fault(message),
    }
}

unsafe extern "C" fn store_tile(&map: &TensorMap, from: *mut u8, &at: &[i32; 5]) {
    let store = move || map.store(from, at).unwrap_or_else(fault);
    with_groups(Unit::Stores, |groups| groups.open.push(Box::new(store)));
}

unsafe extern "C" fn product(&product: &WarpgroupProduct) {
    let (thread, shared) = (with_block(|block| block.running), shared_origin());
    with_groups(Unit::Products, |groups| {
        groups.open.push(Box::new(move || product.run(thread, shared)))
    });
}

extern "C" fn commit(unit: Unit) {
    with_groups(unit, |groups| groups.committed.push_back(std::mem::take(&mut groups.open)));
}

extern "C" fn wait_groups(unit: Unit, pending: u32) {
    let due: Vec<_> = with_groups(unit, |groups| {
        let count = groups.committed.len().saturating_sub(pending as usize);
        groups.committed.drain(..count).flatten().collect()
    });
    due.into_iter().for_each(|operation| operation());
}
