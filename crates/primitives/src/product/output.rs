//! Where the sums of a batch of products go. output.h is the GPU's side.

use wavelane_hal::ElementType;
use wavelane_kcache::{apply, mirrored};

use super::MOST_PHASES;
use super::hopper::Map;
use crate::counting::{Counter, Divisor, Walk};
use crate::plan::{OriginParams, Running};
use crate::{Ending, EpilogueParams, Flag, PACK_BYTES, Place, Start, Tensor, Triangle};

/// The batch, the rows and the columns each count along up to four axes, finest first.
const MEMBERS: &[usize] = &[0, 1, 2, 3];
const ROWS: &[usize] = &[4, 5, 6, 7];
const COLUMNS: &[usize] = &[8, 9, 10, 11];

/// Mirrors `Lattice`: the pixels that one phase writes, as a part of the rows that all count.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Lattice {
    /// The elements from the output's start to the phase's.
    pub offset: isize,
    /// Its extents along the two finest axes of the rows.
    #[hip("width height")]
    pub extents: [u32; 2],
}

impl Lattice {
    const WHOLE: Self = Self { offset: 0, extents: [u32::MAX; 2] };
}

/// A tensor, seen as a batch of matrices.
#[derive(Debug, Clone, Copy)]
pub struct Output {
    tensor: Tensor<Place, 12>,
    /// What is done with the sums.
    pub ending: Ending,
    /// How far the channel, which picks a bias and statistics, moves with a member, row and column.
    pub channel_steps: [isize; 3],
    /// The triangle that is written, unless all is.
    pub part: Option<Triangle>,
    lattices: [Lattice; MOST_PHASES],
    /// The finest axis of the columns counts this far, past its extent.
    padded_run: usize,
}

impl Output {
    /// `sides` lists the tensor's axes that the batch, the rows and the columns count, finest first.
    pub fn new<const N: usize>(of: Tensor<Place, N>, sides: [&[usize]; 3], ending: Ending) -> Self {
        let (mut shape, mut strides) = ([1; 12], [0; 12]);
        for (axes, places) in sides.into_iter().zip([MEMBERS, ROWS, COLUMNS]) {
            for (&axis, &place) in axes.iter().zip(&places[4 - axes.len()..]) {
                (shape[place], strides[place]) = (of.shape[axis], of.strides[axis]);
            }
        }
        let tensor = Tensor { at: of.at, element: of.element, rank: 12, shape, strides };
        let (lattices, padded_run) = ([Lattice::WHOLE; MOST_PHASES], shape[COLUMNS[0]]);
        Self { tensor, ending, channel_steps: [0; 3], part: None, lattices, padded_run }
    }

    /// Has the columns count each run along their finest axis up to a multiple of this, which
    /// is whole packs of the inputs.
    pub fn with_padded_runs(self, multiple: usize) -> Self {
        let is_one_run = self.tensor.count(&COLUMNS[1..]) == 1;
        if is_one_run {
            self
        } else {
            Self { padded_run: self.padded_run.next_multiple_of(multiple), ..self }
        }
    }

    /// Has each phase write one of these.
    pub fn with_lattices(mut self, lattices: impl IntoIterator<Item = Lattice>) -> Self {
        self.lattices.iter_mut().zip(lattices).for_each(|(own, lattice)| *own = lattice);
        self
    }

    /// The count of the columns, with their padding.
    pub fn columns(&self) -> usize {
        self.padded_run * self.tensor.count(&COLUMNS[1..])
    }

    pub(super) fn element(&self) -> ElementType {
        self.tensor.element
    }

    pub(super) fn has_even_columns(&self) -> bool {
        self.padded_run == self.tensor.shape[COLUMNS[0]]
            && self.tensor.merged_stride(COLUMNS).is_some()
    }

    fn is_matrix(&self) -> bool {
        let is_even = |axes| self.tensor.merged_stride(axes).is_some();
        is_even(MEMBERS) && is_even(ROWS) && self.lattices == [Lattice::WHOLE; MOST_PHASES]
    }

    fn finest_stride(&self, axes: &[usize]) -> isize {
        let long = axes.iter().find(|&&axis| self.tensor.shape[axis] > 1);
        long.map_or(0, |&axis| self.tensor.strides[axis])
    }

    fn column_stride(&self) -> isize {
        if self.has_even_columns() {
            self.finest_stride(COLUMNS)
        } else {
            self.tensor.strides[COLUMNS[0]]
        }
    }

    /// The kernel checks the members of a list.
    pub(super) fn has_packs(&self) -> bool {
        let Tensor { at, element, shape, strides, .. } = self.tensor;
        let is_aligned = |elements: isize| elements % (PACK_BYTES / element.size()) as isize == 0;
        self.column_stride() == 1
            && (at.start == Start::Listed || at.is_aligned_to(PACK_BYTES))
            && MEMBERS.iter().chain(ROWS).all(|&axis| shape[axis] == 1 || is_aligned(strides[axis]))
            && self.lattices.iter().all(|lattice| is_aligned(lattice.offset))
    }

    pub(super) fn runs_down(&self) -> bool {
        (1..self.column_stride().unsigned_abs()).contains(&self.finest_stride(ROWS).unsigned_abs())
    }

    /// Whether a merge can find every output.
    pub(super) fn can_be_merged(&self) -> bool {
        self.has_even_columns() || self.tensor.span() < Divisor::LIMIT
    }

    /// The packs of columns that are not even, in their order in memory. Mirrors `InRun` in merge.hip.
    pub(super) fn packs_in_runs(&self, width: usize) -> Option<Walk<5>> {
        if self.has_even_columns() {
            return None;
        }
        let Tensor { shape, strides, .. } = self.tensor;
        let mut axes = Vec::new();
        for (side, own) in [MEMBERS, ROWS, COLUMNS].into_iter().enumerate() {
            let mut index_step = 1;
            for &axis in own {
                let mut steps = [strides[axis], 0, 0, 0, 0];
                steps[1 + side] = index_step as isize;
                if axis == COLUMNS[0] {
                    steps[4] = -1;
                    axes.push((shape[axis].div_ceil(width), steps.map(|it| it * width as isize)));
                    index_step *= self.padded_run;
                } else {
                    axes.push((shape[axis], steps));
                    index_step *= shape[axis];
                }
            }
        }
        Some(Walk::sorted([0, 0, 0, 0, shape[COLUMNS[0]] as isize], &axes, 0))
    }

    fn side(&self, axes: &[usize]) -> ([usize; 3], [isize; 4]) {
        let Tensor { shape, strides, .. } = self.tensor;
        (std::array::from_fn(|i| shape[axes[i]]), std::array::from_fn(|i| strides[axes[i]]))
    }

    /// The map for TMA to store a result of 16 bits through, if it can.
    pub fn map(&self) -> Option<Map<3>> {
        let is_plain = self.element().size() == 2 && self.is_matrix() && self.has_even_columns();
        Map::new(self.tensor, [COLUMNS, ROWS, MEMBERS]).filter(|_| is_plain)
    }

    /// Works out what is the same in every call.
    pub fn prepared(&self) -> PreparedOutput {
        let ((members, member_strides), (rows, row_strides)) =
            (self.side(MEMBERS), self.side(ROWS));
        let is_whole = self.part.is_none() && self.lattices == [Lattice::WHOLE; MOST_PHASES];
        let packs_run_down = is_whole
            && self.runs_down()
            && self.tensor.merged_stride(&ROWS[..3]) == Some(1)
            && self.tensor.count(&ROWS[..3]).is_multiple_of(4);
        let shape = Shape {
            strides: [self.finest_stride(ROWS), self.column_stride()],
            channel_steps: self.channel_steps,
            part: self.part.map_or(0, |part| if part == Triangle::Lower { 1 } else { 2 }),
            has_packs: self.has_packs().into(),
            runs_down: self.runs_down().into(),
            packs_run_down: packs_run_down.into(),
            is_matrix: self.is_matrix().into(),
            members_in_phase: Divisor::new(self.tensor.count(MEMBERS)),
            counters: [members, rows].map(Counter::new),
            counted_strides: [member_strides, row_strides],
            lattices: self.lattices,
        };
        let (at, element, step) = (self.tensor.at, self.element(), self.finest_stride(MEMBERS));
        PreparedOutput { at, element, step, ending: self.ending, shape }
    }
}

/// An [`Output`] that is ready for calls.
#[derive(Clone, Copy)]
pub struct PreparedOutput {
    at: Place,
    element: ElementType,
    step: isize,
    ending: Ending,
    shape: Shape,
}

impl PreparedOutput {
    /// The kernel parameter.
    #[inline(always)]
    pub fn params(&self, running: &Running<'_>) -> OutputParams {
        OutputParams {
            epilogue: running.epilogue(self.ending).params(self.element),
            origin: running.origin(self.at, self.element.size(), self.step),
            shape: self.shape,
        }
    }
}

/// Mirrors `Output` in output.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub struct OutputParams {
    epilogue: EpilogueParams,
    origin: OriginParams,
    #[hip("")]
    shape: Shape,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Shape {
    #[hip("row_stride column_stride")]
    strides: [isize; 2],
    #[hip("channels_per_member channels_per_row channels_per_column")]
    channel_steps: [isize; 3],
    part: u32,
    has_packs: Flag,
    runs_down: Flag,
    packs_run_down: Flag,
    is_matrix: Flag,
    members_in_phase: Divisor,
    #[hip("members rows")]
    counters: [Counter; 2],
    #[hip("member_strides row_strides")]
    counted_strides: [[isize; 4]; 2],
    lattices: [Lattice; MOST_PHASES],
}
