//! Running a launch: one block after another, and each block's threads as fibers.

mod block;
mod callbacks;
mod mbarrier;
mod tensor_map;
mod wgmma;

pub use callbacks::Machine;
pub use tensor_map::{TensorMap, Windows};

use std::ffi::c_void;
use std::sync::Arc;

use crate::architecture::DEVICES;
use crate::guarded;
use crate::module::Entry;
use crate::world::Handle;

#[derive(Clone)]
pub struct Kernel {
    pub name: Arc<str>,
    pub module: Handle,
    pub device: usize,
    pub entry: Entry,
}

/// Aligned for any parameter, tensor maps included.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Chunk([u8; 64]);

pub struct Launch {
    pub kernel: Kernel,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: usize,
    arguments: Vec<Vec<Chunk>>,
}

impl Launch {
    /// # Safety
    /// `arguments` points to one pointer for each of the kernel's parameters.
    pub unsafe fn new(
        kernel: Kernel,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: usize,
        arguments: *const *const c_void,
    ) -> Self {
        let copy = |(position, &bytes): (usize, &usize)| {
            let mut value = vec![Chunk([0; 64]); bytes.div_ceil(size_of::<Chunk>())];
            // SAFETY: the caller's promise, and there is room for the parameter.
            unsafe { arguments.add(position).read().copy_to(value.as_mut_ptr().cast(), bytes) };
            value
        };
        let arguments = kernel.entry.parameter_sizes().iter().enumerate().map(copy).collect();
        Self { kernel, grid, block, shared_bytes, arguments }
    }

    pub fn run(&self) -> Result<(), String> {
        let architecture = &DEVICES[self.kernel.device];
        let mut block = block::Block::new(self, architecture)?;
        // Backwards, so that a kernel which counts on the usual order shows it.
        let mut indices = coordinates(self.grid).rev();
        guarded::blaming(&self.kernel.name, || indices.try_for_each(|index| block.run(self, index)))
    }
}

/// Every point of a box, with x fastest.
fn coordinates([width, height, depth]: [u32; 3]) -> impl DoubleEndedIterator<Item = [u32; 3]> {
    (0..depth).flat_map(move |z| (0..height).flat_map(move |y| (0..width).map(move |x| [x, y, z])))
}
