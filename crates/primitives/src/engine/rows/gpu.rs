//! Plans the launch of rows.h: what a strip is, and how many threads share a row.

use wavelane_hal::{Access, DevicePtr, ElementType, Geometry};
use wavelane_kcache::{Result, apply, mirrored};

use super::{RowFunction, RowKernel, Walk};
use crate::engine::space::{Axis, AxisGroup, AxisTable, Offsets, empty_table};
use crate::engine::{EngineKernel, Radix, Teams};
use crate::{Context, PACK_BYTES};

/// Mirrors `strip_width` in rows.h.
const WIDTH: usize = 8;
const LARGEST_TEAM: usize = 512;
/// The threads that keep a compute unit busy.
const BUSY: usize = 1024;
/// Neighbouring rows that a block takes, if they are neighbours in memory.
const ABREAST: usize = 32;

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Work<const N: usize> {
    axes: AxisTable<N>,
    along: AxisGroup<N>,
    across: AxisGroup<N>,
    operands: [DevicePtr; N],
    step: Offsets<N>,
    share_step: Offsets<N>,
    rows: Radix,
    shares: usize,
    strips_in_share: usize,
    longer_strips: usize,
    least_count: i32,
    teams: Teams,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params<F, const N: usize> {
    work: Work<N>,
    function: F,
}

impl<const N: usize> Walk<N> {
    /// Whether the finest axis is made of whole strips, which in each operand are aligned
    /// neighbours or one element, and the kernel can count a row's in 32 bits.
    fn is_packed(&self) -> bool {
        let finest = self.along.finest();
        let fits = |i: usize| {
            let size = self.elements[i].size();
            let alignment = (size * WIDTH).min(PACK_BYTES);
            let mut others = self.along.0[1..].iter().chain(&self.across.0);
            finest.strides.inputs[i] == 0
                || finest.strides.inputs[i] == size as isize
                    && self.starts[i].is_aligned_to(alignment)
                    && others.all(|axis| axis.strides.inputs[i] % alignment as isize == 0)
        };
        finest.extent.is_multiple_of(WIDTH)
            && self.along.count() / WIDTH < 1 << 31
            && (0..N).all(fits)
    }

    fn teams(&self, strips: usize, compute_units: usize) -> Teams {
        let rows = self.across.count();
        if self.is_across {
            return Teams::interleaved(strips.max(1), ABREAST.min(rows));
        }
        // With rows enough, a few strips for each thread spread the cost of its reductions.
        let to_fill = (BUSY * compute_units).div_ceil(rows * self.shares);
        Teams::contiguous(to_fill.max(strips / 4).max(8).min(strips).clamp(1, LARGEST_TEAM))
    }
}

/// # Safety
/// As for [`Context::each_row`].
pub(super) unsafe fn run<F: Copy, const N: usize>(
    context: &Context,
    (row_function, element): (&'static RowFunction, ElementType),
    function: F,
    mut walk: Walk<N>,
    accesses: &[Access<'_>],
) -> Result<()> {
    let (rows, finest, is_packed) = (walk.across.count(), walk.along.finest(), walk.is_packed());
    if rows == 0 {
        return Ok(());
    }
    // Unless they are packed, a strip's elements lie far apart, so that neighbouring threads still
    // touch neighbours.
    let extent = finest.extent.div_ceil(WIDTH);
    let times = |count| Offsets::ZERO.advanced(finest.strides, count);
    let (between, step) =
        if is_packed { (times(WIDTH), times(1)) } else { (times(1), times(extent)) };
    walk.along.0[0] = Axis { extent, strides: Offsets { output: 1, ..between } };

    let strips_in_share = walk.along.count().div_ceil(walk.shares);
    let teams = walk.teams(strips_in_share, context.device().properties().compute_units as usize);
    let mut axes = empty_table();
    let along = walk.along.params(1, &mut axes, 0);
    let work = Work {
        across: walk.across.params(1, &mut axes, along.end),
        axes,
        along,
        operands: walk.starts,
        step,
        share_step: walk.share_step,
        rows: Radix::new(rows),
        shares: walk.shares,
        strips_in_share,
        longer_strips: finest.extent % extent.max(1),
        least_count: (finest.extent / extent.max(1)) as i32,
        teams,
    };
    let geometry = if row_function.is_pointwise {
        let blocks = strips_in_share.div_ceil(Teams::USUAL_THREADS);
        Geometry::strided(blocks, Teams::USUAL_THREADS as u32).starting_early()
    } else {
        teams.geometry(rows * walk.shares)
    };
    let kernel = RowKernel { function: row_function, element, is_packed };
    let kernel = (&*context.kernels, EngineKernel::Rows(kernel));
    // SAFETY: the caller's promise.
    unsafe { context.launch(kernel, geometry, &Params { work, function }, accesses) }
}
