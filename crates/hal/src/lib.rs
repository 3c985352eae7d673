#![doc = include_str!("../README.md")]

pub mod fork;
pub mod threads;

mod device;
mod discovery;
mod driver;
mod element;
mod error;
mod fp8;
mod host;
mod long_sum;
mod memory;
mod module;
mod properties;
mod stream;
mod tensor_map;
mod view;

pub use bytemuck::Pod;
pub use half::{bf16, f16};

pub use device::{Backend, Device, DeviceId};
pub use discovery::{Choice, DeviceRequest, Discovery, Inventory, Skipped};
pub use driver::{RawStream, SharedLibrary};
pub use element::{Element, ElementType, Field, Float, Real, c32, c64};
pub use error::{Error, Result};
pub use fp8::{f8e4m3, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, round_to_odd};
pub use long_sum::LongSum;
pub use memory::{
    Access, Allocator, Buffer, DevicePtr, ForeignMemory, MemoryUsage, PinnedBuffer, Scratch,
    Workspace,
};
pub use module::{Argument, Function, Geometry, Module};
pub use properties::{Architecture, Properties, Vendor, Version};
pub use stream::{Direction, Event, Graph, Stream};
pub use tensor_map::{Im2col, TensorMap, TensorMapSource};
pub use view::{
    Exclusive, Layout, Matrix, MatrixMut, Mutability, Shared, Slice, SliceMut, Vector, VectorMut,
    View, ViewMut,
};

#[cfg(doctest)]
#[doc = include_str!("rejected.md")]
struct Rejected;

/// The types that an operation's caller needs, for library crates to re-export as one.
pub mod prelude {
    pub use crate::{
        Buffer, Device, Element, Field, Float, Layout, Matrix, MatrixMut, Real, Slice, SliceMut,
        Stream, Vector, VectorMut, View, ViewMut, Workspace, bf16, c32, c64, f8e4m3, f8e4m3fnuz,
        f8e5m2, f8e5m2fnuz, f16,
    };
}
