//! Copies between layouts whose finest axes differ. transpose.hip is the GPU's side.

use wavelane_hal::Access;
use wavelane_hal::{DevicePtr, ElementType, Geometry, threads};
use wavelane_kcache::{Kernel, Result, Source, apply, embed, mirrored};

use super::cpu::{GRAIN, part};
use super::space::{Axes, AxisGroup, AxisTable, Offsets, PACK_BYTES, Space, empty_table};
use super::{EngineKernel, Lines, Radix};
use crate::{Context, HEADERS, Tensor};

const THREADS: usize = 256;
/// The side of the CPU's tiles.
const SIDE: usize = 16;

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    axes: AxisTable<1>,
    tiles: AxisGroup<1>,
    tiles_across: Radix,
    tiles_down: Radix,
    columns: usize,
    rows: usize,
    source: DevicePtr,
    target: DevicePtr,
    source_pitch: isize,
    target_pitch: isize,
    column_bits: u32,
}

pub(super) fn kernel(element: ElementType) -> Kernel {
    static SOURCE: Source = embed!("primitives/", "transpose.hip");
    Kernel::template(&SOURCE, "wl::Transpose")
        .with_params::<Params>()
        .with_headers(HEADERS)
        .with_type("Element", element)
}

pub(crate) fn transpositions() -> impl Iterator<Item = Kernel> {
    ElementType::FLOATS.iter().copied().map(kernel)
}

impl Context {
    /// `None` if the copy is better done as a map.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy).
    pub(crate) unsafe fn transpose<'a>(
        &self,
        x: Tensor<Access<'a>>,
        y: Tensor<Access<'a>>,
    ) -> Option<Result<()>> {
        let (mut space, accesses) = (Space::new(Lines::whole(), &[x], Some(&y)), [x.at, y.at]);
        let axes = &mut space.along.0;
        let read = 1 + axes[1..].iter().position(|axis| axis.strides.inputs == [1])?;
        axes[1..=read].rotate_right(1);
        if axes[0].strides.output != 1 || space.along.count() == 0 {
            return None;
        }
        if self.device().is_cpu() {
            let target = y.at.address();
            // SAFETY: the caller's promise.
            return Some(self.on_host(&accesses, || unsafe {
                match x.element.size() {
                    2 => on_cpu::<u16>(&space, target),
                    4 => on_cpu::<u32>(&space, target),
                    _ => on_cpu::<u64>(&space, target),
                }
            }));
        }
        let (params, tiles) = in_squares(&space)?;
        let geometry = Geometry::strided(tiles, THREADS as u32).starting_early();
        let kernel = (&*self.kernels, EngineKernel::Transpose(x.element));
        // SAFETY: the caller's promise, and the squares cover the space.
        Some(unsafe { self.launch(kernel, geometry, &params, &accesses) })
    }
}

/// The kernel's parameters and its tiles, if the space is made of aligned squares. Its first axis
/// is the output's finest, and its second the input's.
fn in_squares(space: &Space<1>) -> Option<(Params, usize)> {
    let ([written, read, rest @ ..], side) =
        (&space.along.0[..], PACK_BYTES / space.element.size())
    else {
        return None;
    };
    let (source, target) = (space.inputs[0], space.output?);
    let (source_pitch, target_pitch) = (written.strides.inputs[0], read.strides.output);
    let steps = rest.iter().flat_map(|axis| [axis.strides.inputs[0], axis.strides.output]);
    let mut steps =
        steps.chain([source_pitch, target_pitch, written.extent as isize, read.extent as isize]);
    if !steps.all(|step| step % side as isize == 0)
        || !source.is_aligned_to(PACK_BYTES)
        || !target.is_aligned_to(PACK_BYTES)
    {
        return None;
    }
    let ([columns, rows], bytes) =
        ([read.extent / side, written.extent / side], space.element.size());
    // The shape that leaves the fewest threads idle, or else the square one.
    let padded = |bits: &u32| {
        columns.next_multiple_of(1 << bits)
            * rows.next_multiple_of(THREADS >> bits)
            * if *bits == 4 { 9 } else { 10 }
    };
    let column_bits = [4, 3, 5].into_iter().min_by_key(padded)?;
    let order = [
        read.in_groups_of(side << column_bits),
        written.in_groups_of((side * THREADS) >> column_bits),
    ];
    let (tiles, mut axes) = (Axes(order.iter().chain(rest).copied().collect()), empty_table());
    let params = Params {
        tiles: tiles.params(bytes, &mut axes, 0),
        axes,
        tiles_across: Radix::new(order[0].extent),
        tiles_down: Radix::new(order[1].extent),
        columns,
        rows,
        source,
        target,
        source_pitch: source_pitch * bytes as isize,
        target_pitch: target_pitch * bytes as isize,
        column_bits,
    };
    Some((params, tiles.count()))
}

unsafe fn on_cpu<T: Copy + Default>(space: &Space<1>, target: DevicePtr) {
    let (written, read) = (space.along.0[0], space.along.0[1]);
    // The shorter side comes first, so that its tiles fill their pages while those are at hand.
    let mut tiles = space.along.clone();
    (tiles.0[0], tiles.0[1]) = (written.in_groups_of(SIDE), read.in_groups_of(SIDE));
    let first = usize::from(read.extent < written.extent);
    tiles.0.swap(0, first);
    let (count, per_task) = (tiles.count(), GRAIN / (SIDE * SIDE));
    threads::for_each(count.div_ceil(per_task), &|task| {
        for index in part(task, per_task, count) {
            let (at, [inner, outer]) =
                (tiles.locate(index, Offsets::ZERO), [0, 1].map(|i| tiles.0[i].extent));
            let place = [index % inner, index / inner % outer];
            let sides = [
                part(place[first], SIDE, written.extent).len(),
                part(place[1 - first], SIDE, read.extent).len(),
            ];
            let source = space.inputs[0].as_ptr::<T>().wrapping_offset(at.inputs[0]);
            let target = target.as_ptr::<T>().wrapping_offset(at.output);
            let pitches = [written.strides.inputs[0], read.strides.output];
            // SAFETY: the caller's promise, and each tile is visited once.
            unsafe {
                match sides {
                    [SIDE, SIDE] => turn(source, target, pitches, [SIDE; 2]),
                    _ => turn(source, target, pitches, sides),
                }
            }
        }
    });
}

/// Goes through a copy of the tile, since lines whose pitch is a power of two evict each other.
#[inline(always)]
unsafe fn turn<T: Copy + Default>(
    source: *const T,
    target: *mut T,
    pitches: [isize; 2],
    [rows, columns]: [usize; 2],
) {
    let mut tile = [[T::default(); SIDE]; SIDE];
    // SAFETY: the caller's promise.
    unsafe {
        for (row, line) in tile[..rows].iter_mut().enumerate() {
            source
                .offset(row as isize * pitches[0])
                .copy_to_nonoverlapping(line.as_mut_ptr(), columns);
        }
        for column in 0..columns {
            let target = target.offset(column as isize * pitches[1]);
            tile[..rows]
                .iter()
                .enumerate()
                .for_each(|(row, line)| target.add(row).write(line[column]));
        }
    }
}
