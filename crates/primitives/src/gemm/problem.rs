//! A dense product without its data.

use std::hash::{Hash, Hasher};

use wavelane_kcache::select::{self, Declined, ShippedRecords, Signature};
use wavelane_kcache::{apply, mirrored};

use super::{Orders, Types};
use crate::chain::longest_chain_on_gpu;
use crate::plan::{LoadedPlan, OriginParams, Outcome, Running};
use crate::product::{Extents, Loading, Output, Product, Tile};
use crate::{Ending, Flag, PACK_BYTES, Place, Start, Tensor, Triangle};

/// A batch of matrices, as members, lines and the elements of a line.
pub(super) type Lines = Tensor<Place, 3>;

/// `c = a · b`, where the rows of `c` are its finer lines.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Problem {
    /// The rows of A and the columns of B. One that all members share has a stride of zero.
    pub inputs: [Tensor<Place, 3>; 2],
    /// Whether each is conjugated.
    pub are_conjugated: [bool; 2],
    /// The rows of C.
    pub output: Tensor<Place, 3>,
    /// The triangle that is written, unless all is.
    pub part: Option<Triangle>,
    /// How far the bias moves with a member, a row and a column.
    pub bias_strides: [isize; 3],
    /// What is done with the sums.
    pub ending: Ending,
}

/// Every call takes one, so it leaves out what seldom tells problems apart.
impl Hash for Problem {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self { inputs: [a, b], output, .. } = self;
        (output.shape, a.shape[2], [a.strides, b.strides, output.strides]).hash(state);
    }
}

/// Whether a matrix's neighbours in memory are in one line.
#[inline]
pub fn is_along_lines(shape: [usize; 2], strides: [isize; 2]) -> bool {
    let rank = |axis: usize| {
        let stride = strides[axis];
        (shape[axis] <= 1, stride != 1, stride == 0, stride.unsigned_abs())
    };
    rank(1) <= rank(0)
}

/// The finer and the coarser axis of each member.
pub(super) fn fine_and_coarse(
    &Tensor { shape: [_, shape @ ..], strides: [_, strides @ ..], .. }: &Lines,
) -> [usize; 2] {
    if is_along_lines(shape, strides) { [2, 1] } else { [1, 2] }
}

/// The same, as the tile's kernel wants them.
pub(super) fn order_for(lines: &Lines, tile: Tile) -> [usize; 2] {
    if Orders::of(tile).len() == 1 { [2, 1] } else { fine_and_coarse(lines) }
}

/// Whether the elements along its finer axis are neighbours.
pub(super) fn is_dense_along_fine(lines: &Lines) -> bool {
    let [fine, _] = fine_and_coarse(lines);
    lines.shape[fine] == 1 || lines.strides[fine] == 1
}

/// Whether it is made of whole, aligned packs.
pub(super) fn has_packs(lines: &Lines) -> bool {
    lines.has_packs(&fine_and_coarse(lines)[..1], PACK_BYTES / lines.element.size())
}

/// Without the repeats of a member that all share.
pub(super) fn distinct(lines: Lines) -> Lines {
    if lines.strides[0] == 0 && lines.at.start != Start::Listed {
        lines.narrowed(0, 0..1)
    } else {
        lines
    }
}

/// A copy of the [distinct] members, for a whole batch.
pub(super) fn shared_like(original: Lines, mut copy: Lines) -> Lines {
    if copy.shape[0] == 1 {
        (copy.shape[0], copy.strides[0]) = (original.shape[0], 0);
    }
    copy
}

fn class(lines: &Lines) -> &'static str {
    let [fine, coarse] = fine_and_coarse(lines);
    let is_regular = lines.at.is_aligned_to(PACK_BYTES)
        && lines.strides[fine] == 1
        && lines.strides[coarse] % (PACK_BYTES / lines.element.size()) as isize == 0;
    match (fine == 2, is_regular) {
        (true, true) => "lines",
        (true, false) => "unaligned-lines",
        (false, true) => "across",
        (false, false) => "unaligned-across",
    }
}

impl Problem {
    pub(super) fn extents(&self) -> Extents {
        let [batch, rows, columns] = self.output.shape;
        Extents { batch, rows, columns, depth: self.inputs[0].shape[2] }
    }

    /// The same sums, as `cᵀ = bᵀ · aᵀ`. Not for fp8, whose scales would change places.
    pub fn transposed(mut self) -> Self {
        self.inputs.reverse();
        self.are_conjugated.reverse();
        self.bias_strides.swap(1, 2);
        Self { output: self.output.swapped(1, 2), part: self.part.map(Triangle::t), ..self }
    }

    pub(super) fn types(&self) -> Types {
        Types { element: self.inputs[0].element, result: self.output.element }
    }

    pub(super) fn orders(&self) -> Orders {
        Orders(self.inputs.each_ref().map(|lines| fine_and_coarse(lines)[0] == 2))
    }

    /// The same, or those that the tile's kernel has instead.
    pub(super) fn orders_for(&self, tile: Tile) -> Orders {
        Some(self.orders())
            .filter(|own| Orders::of(tile).contains(own))
            .unwrap_or(Orders::ALONG_DEPTH)
    }

    /// Whether a kernel of its own would save too little to pay for its compiling.
    pub(super) fn is_small(&self) -> bool {
        const LONGEST_SIDE: usize = 2048;
        const MOST_BYTES: usize = 12 << 20;
        let Extents { batch, rows, columns, .. } = self.extents();
        batch == 1 && rows.max(columns) <= LONGEST_SIDE && self.bytes() <= MOST_BYTES
    }

    /// For a kernel that applies no scales.
    pub(super) fn require_unscaled(&self) -> Outcome {
        Declined::unless(!self.types().element.is_fp8(), "does not take fp8")
    }

    /// Of the three operands, each moved once.
    pub(super) fn bytes(&self) -> usize {
        self.inputs
            .iter()
            .fold(self.output.bytes(), |all, &it| all.saturating_add(distinct(it).bytes()))
    }

    pub(super) fn output(&self) -> Output {
        let mut output = Output::new(self.output, [&[0], &[1], &[2]], self.ending);
        (output.part, output.channel_steps) = (self.part, self.bias_strides);
        output
    }

    pub(super) fn product(&self, tile: Tile) -> Product {
        let loading = Loading::plain(&tile, self.extents(), self.bytes());
        let mut product =
            Product::new(tile, self.extents(), self.extents().depth, self.output(), loading);
        product.result = self.output.element;
        product
    }

    /// For a kernel that shares each sum among this many accumulators.
    pub(super) fn require_short_chains(&self, accumulators: usize) -> Outcome {
        let depth = self.extents().depth;
        let is_short =
            depth.div_ceil(accumulators) <= longest_chain_on_gpu(depth, self.output.element);
        Declined::unless(is_short, "cannot share out sums this long")
    }

    #[inline]
    pub(super) fn lines(&self, running: &Running<'_>) -> [LinesParams; 2] {
        [0, 1].map(|input| {
            let Tensor {
                at, element, shape: [_, shape @ ..], strides: [step, strides @ ..], ..
            } = self.inputs[input];
            let is_conjugated = self.are_conjugated[input].into();
            LinesParams {
                origin: running.origin(at, element.size(), step),
                shape,
                strides,
                is_conjugated,
            }
        })
    }
}

/// Mirrors `Lines` in gemm.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct LinesParams {
    origin: OriginParams,
    #[hip("count depth")]
    shape: [usize; 2],
    #[hip("line_stride depth_stride")]
    strides: [isize; 2],
    is_conjugated: Flag,
}

impl select::Problem for Problem {
    type Plan = LoadedPlan;

    fn signature(&self) -> Signature {
        let (Types { element, result }, Extents { batch, rows, columns, depth }) =
            (self.types(), self.extents());
        let [a, b, c] = [&self.inputs[0], &self.inputs[1], &self.output].map(class);
        let routine = if self.part.is_some() { "gemmt" } else { "gemm" };
        Signature::new(
            format!("{routine} {element} to {result} a={a} b={b} c={c}"),
            [batch, rows, columns, depth],
        )
    }

    fn kernels(plan: &LoadedPlan) -> Vec<String> {
        plan.kernels()
    }

    fn shipped_records() -> &'static [ShippedRecords] {
        static RECORDS: [ShippedRecords; 1] =
            [ShippedRecords::new("sm_90a", include_bytes!("../../tuning/h100.bundle"))];
        &RECORDS
    }
}
