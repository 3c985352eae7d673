//! Device memory: who provides it, who is using it, and the types that own it.

mod allocation;
mod allocator;
mod buffer;
mod foreign;
mod pinned;
mod pool;
mod usage;
mod workspace;

pub use allocation::{Access, DevicePtr};
pub(crate) use allocation::{Allocation, Mode, byte_size};
pub use allocator::Allocator;
pub use buffer::Buffer;
pub use foreign::ForeignMemory;
pub use pinned::PinnedBuffer;
pub use pool::MemoryUsage;
pub(crate) use pool::{Pool, Reuse};
pub(crate) use usage::Usage;
pub use workspace::{Scratch, Workspace};
