//! Checks that a Rust struct is laid out like its HIP twin.
//!
//! Mark the Rust struct with `#[apply(mirrored!)]`, and name it in
//! [`Kernel::with_params`](crate::Kernel::with_params). The kernel then compiles only if the two have
//! one size, and each field lies where its namesake does.
//!
//! ```
//! use wavelane_kcache::hal::DevicePtr;
//! use wavelane_kcache::{Kernel, Source, apply, mirrored};
//!
//! #[apply(mirrored!)]
//! #[derive(Clone, Copy)]
//! #[repr(C)]
//! struct Params {
//!     data: DevicePtr,
//!     #[hip("rows columns")]
//!     shape: [u32; 2],
//! }
//!
//! let source = Source::new("fill.hip", "/* Its Params has data, rows and columns. */");
//! let kernel = Kernel::template(&source, "Fill").with_params::<Params>();
//! assert!(kernel.program().text().contains("WL_MIRRORS(Mirrored0, columns, 12"));
//! ```
//!
//! `#[hip("…")]` gives a field's other name, or one name for each element of an array. An empty
//! name says that HIP has the field's own fields in its place.

use std::fmt::Write;

use wavelane_hal::{DevicePtr, TensorMap, c64};

/// A type that can be part of a kernel's parameters. Implement it with [`mirrored!`](crate::mirrored).
pub trait Mirrored: Copy {
    /// Its layout.
    const MIRROR: &'static Mirror;
}

/// A type's layout.
#[derive(Debug, PartialEq, Eq)]
pub struct Mirror {
    /// Its bytes.
    pub size: usize,
    /// What it is made of.
    pub parts: Parts,
}

/// What a type is made of.
#[derive(Debug, PartialEq, Eq)]
pub enum Parts {
    /// One number or address, whose twin is just as wide.
    Scalar,
    /// Bytes that have room for their twin.
    Opaque,
    /// Elements of one type.
    Array(&'static Mirror),
    /// Fields, each with its HIP names and its offset.
    Struct(&'static [(&'static str, usize, &'static Mirror)]),
}

impl Mirror {
    /// The HIP lines that assert this layout of the type `twin`.
    pub(crate) fn assertions(&self, twin: &str) -> String {
        let size = self.size;
        let mut lines = format!(
            "static_assert(sizeof({twin}) == {size}, \"Rust's struct has {size} bytes\");\n"
        );
        self.assert_parts(&mut lines, twin, "", 0);
        lines
    }

    fn assert_member(&self, lines: &mut String, twin: &str, path: &str, offset: usize) {
        let least = if self.parts == Parts::Scalar { self.size } else { 1 };
        // Writing to a string cannot fail.
        _ = writeln!(lines, "WL_MIRRORS({twin}, {path}, {offset}, {least}, {})", self.size);
        self.assert_parts(lines, twin, path, offset);
    }

    fn assert_parts(&self, lines: &mut String, twin: &str, path: &str, start: usize) {
        match self.parts {
            Parts::Struct(fields) => {
                for &(names, offset, field) in fields {
                    let (count, start) = (names.split_whitespace().count(), start + offset);
                    let each = match field.parts {
                        Parts::Array(element) if count > 1 => element,
                        _ => field,
                    };
                    if count == 0 {
                        field.assert_parts(lines, twin, path, start);
                    }
                    for (index, name) in names.split_whitespace().enumerate() {
                        let path = [path, name].join(if path.is_empty() { "" } else { "." });
                        each.assert_member(lines, twin, &path, start + index * each.size);
                    }
                }
            }
            // The last element shows the stride too.
            Parts::Array(element @ Self { parts: Parts::Struct(_), size }) if self.size > 0 => {
                let last = self.size / size - 1;
                element.assert_member(lines, twin, &format!("{path}[{last}]"), start + last * size);
            }
            _ => {}
        }
    }
}

macro_rules! scalars {
    ($($type:ty),*) => {$(
        impl Mirrored for $type {
            const MIRROR: &Mirror = &Mirror { size: size_of::<Self>(), parts: Parts::Scalar };
        }
    )*};
}

scalars!(u16, u32, u64, usize, i32, i64, isize, f32, f64, c64, DevicePtr, TensorMap);

impl<T: Mirrored, const N: usize> Mirrored for [T; N] {
    const MIRROR: &Mirror = &Mirror { size: size_of::<Self>(), parts: Parts::Array(T::MIRROR) };
}

/// Makes a type [`Mirrored`](crate::mirror::Mirrored), as `#[apply(mirrored!)]`. An enum or a tuple
/// struct is [opaque](crate::mirror::Parts::Opaque).
#[macro_export]
macro_rules! mirrored {
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $($fields:tt)* }) => {
        $crate::mirrored!(@struct [$(#[$meta])* $vis] $name [] [] [] $($fields)*);
    };
    ($(#[$meta:meta])* $vis:vis struct $name:ident<const $n:ident: $of:ty> { $($fields:tt)* }) => {
        $crate::mirrored!(@struct [$(#[$meta])* $vis] $name [const $n: $of] [const $n: $of] [$n] $($fields)*);
    };
    ($(#[$meta:meta])* $vis:vis struct $name:ident<$t:ident> { $($fields:tt)* }) => {
        $crate::mirrored!(@struct [$(#[$meta])* $vis] $name [$t] [$t: $crate::mirror::Mirrored] [$t] $($fields)*);
    };
    ($(#[$meta:meta])* $vis:vis struct $name:ident($($fields:tt)*);) => {
        $(#[$meta])* $vis struct $name($($fields)*);
        $crate::mirrored!(@opaque $name);
    };
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($variants:tt)* }) => {
        $(#[$meta])* $vis enum $name { $($variants)* }
        $crate::mirrored!(@opaque $name);
    };
    (@opaque $name:ident) => {
        impl $crate::mirror::Mirrored for $name {
            const MIRROR: &$crate::mirror::Mirror =
                &$crate::mirror::Mirror { size: size_of::<Self>(), parts: $crate::mirror::Parts::Opaque };
        }
    };
    (@struct [$($head:tt)*] $name:ident [$($declared:tt)*] [$($bounded:tt)*] [$($passed:tt)*]
        $($(#[$(doc = $doc:literal)? $(hip($names:literal))?])* $vis:vis $field:ident: $type:ty,)*) => {
        $($head)* struct $name<$($declared)*> { $($($(#[doc = $doc])?)* $vis $field: $type,)* }

        impl<$($bounded)*> $crate::mirror::Mirrored for $name<$($passed)*> {
            const MIRROR: &$crate::mirror::Mirror = &$crate::mirror::Mirror {
                size: size_of::<Self>(),
                parts: $crate::mirror::Parts::Struct(&[$((
                    [$($($names,)?)* stringify!($field)][0],
                    std::mem::offset_of!(Self, $field),
                    <$type as $crate::mirror::Mirrored>::MIRROR,
                ),)*]),
            };
        }
    };
}
