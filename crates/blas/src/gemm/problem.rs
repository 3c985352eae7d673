//! A product in the one orientation that solvers handle: the output's rows are its finer lines.

use std::ops::Range;

use wavelane_hal::{Access, DevicePtr, ElementType, Stream};
use wavelane_kcache::select::{self, ShippedRecords, Signature};
use wavelane_kcache::{Kernel, apply, mirrored};
use wavelane_primitives::ActivationParams;
use wavelane_primitives::tiling::Extents;

use crate::array::{Accesses, Array, ArrayParams, Flag, OriginParams};
use crate::engine::{accesses, with_headers};
use crate::scalar::{Factor, ScalarParams};
use crate::{Activation, Side, Triangle};

/// `c = activation(alpha · a · b + beta · c + bias)`, in one triangle of `c` if there is a `part`.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    pub alpha: Factor<'a>,
    pub a: Array<'a>,
    pub b: Array<'a>,
    pub beta: Factor<'a>,
    pub c: Array<'a>,
    pub part: Option<Triangle>,
    pub bias: Option<Array<'a>>,
    pub activation: Activation,
}

impl<'a> Product<'a> {
    pub fn new(
        alpha: Factor<'a>,
        a: Array<'a>,
        b: Array<'a>,
        beta: Factor<'a>,
        c: Array<'a>,
    ) -> Self {
        Self { alpha, a, b, beta, c, part: None, bias: None, activation: Activation::Identity }
    }

    pub fn with_input(self, side: Side, input: Array<'a>) -> Self {
        if side == Side::Left { Self { a: input, ..self } } else { Self { b: input, ..self } }
    }

    /// The product of some columns of `a` and those rows of `b`.
    pub fn within(self, depths: Range<usize>) -> Self {
        let (a, b) = (self.a, self.b);
        Self { a: a.block(0..a.rows(), depths.clone()), b: b.block(depths, 0..b.columns()), ..self }
    }

    pub fn is_plain(&self) -> bool {
        self.bias.is_none() && self.activation == Activation::Identity
    }

    /// A column-major output becomes Cᵀ = Bᵀ Aᵀ.
    pub fn oriented(mut self) -> (Problem, Self) {
        if !self.c.form.is_along_rows() {
            (self.a, self.b, self.c) =
                (self.b.transposed(), self.a.transposed(), self.c.transposed());
            (self.part, self.bias) = (self.part.map(Triangle::t), self.bias.map(Array::transposed));
        }
        let depth = if self.alpha.is(0.0) { 0 } else { self.a.columns() };
        if depth == 0 {
            self.alpha = Factor::ZERO;
        }
        let problem = Problem {
            element: self.a.element,
            output: self.c.element,
            extents: Extents {
                batch: self.c.members,
                rows: self.c.rows(),
                columns: self.c.columns(),
                depth,
            },
            a: Operand::of(&self.a),
            b: Operand::of(&self.b.transposed()),
            c: Operand::of(&self.c),
            is_triangular: self.part.is_some(),
        };
        (problem, self)
    }

    pub fn accesses(&self) -> Accesses<'a> {
        let mut accesses = accesses(&[&self.a, &self.b, &self.c], &[self.alpha, self.beta]);
        self.bias.inspect(|bias| bias.declare(&mut accesses));
        accesses
    }

    /// The rows of A, and the columns of B as rows.
    pub fn lines(&self) -> [ArrayParams; 2] {
        [self.a.params(), self.b.transposed().params()]
    }

    pub fn output_params(&self) -> OutputParams {
        let (element, bias) = (self.a.element, self.bias.as_ref());
        OutputParams {
            factors: [self.alpha.params(element), self.beta.params(element)],
            origin: self.c.origin_params(),
            strides: self.c.form.strides,
            bias: bias.map_or(DevicePtr::NULL, |bias| bias.origin_params().data),
            bias_strides: bias.map_or([0; 2], |bias| bias.form.strides),
            activation: self.activation.params(element.real()),
            is_activated: (self.activation != Activation::Identity).into(),
            part: self.part.map_or(0, |triangle| if triangle == Triangle::Lower { 1 } else { 2 }),
            is_wide: (element.size() == 2 && self.c.element != element).into(),
        }
    }
}

/// Mirrors `GemmOutput` in gemm_output.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct OutputParams {
    #[hip("alpha beta")]
    factors: [ScalarParams; 2],
    origin: OriginParams,
    #[hip("row_stride column_stride")]
    strides: [isize; 2],
    #[hip("bias.data")]
    bias: DevicePtr,
    #[hip("bias.row_stride bias.column_stride")]
    bias_strides: [isize; 2],
    activation: ActivationParams,
    is_activated: Flag,
    part: u32,
    is_wide: Flag,
}

impl OutputParams {
    /// Has the sums stored as they are, in row-major slots of this shape.
    pub fn slots(element: ElementType, first: DevicePtr, [rows, columns]: [usize; 2]) -> Self {
        Self {
            factors: [Factor::ONE, Factor::ZERO].map(|factor| factor.params(element)),
            origin: OriginParams::spaced(first, (rows * columns) as isize),
            strides: [columns as isize, 1],
            bias: DevicePtr::NULL,
            bias_strides: [0; 2],
            activation: Activation::Identity.params(element.real()),
            is_activated: false.into(),
            part: 0,
            is_wide: (element.size() == 2).into(),
        }
    }
}

/// A batch of matrices, seen as lines: the rows of A and C, and the columns of B.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    /// `None` if the members are listed.
    pub between_members: Option<isize>,
    pub between_lines: isize,
    pub within_line: isize,
    pub is_along_lines: bool,
    /// Whether it is known to start on a multiple of 16 bytes.
    pub is_aligned: bool,
}

impl Operand {
    fn of(array: &Array<'_>) -> Self {
        let ([between_lines, within_line], spacing) = (array.form.strides, array.spacing());
        Self {
            between_members: spacing.map(|(_, step)| step),
            between_lines,
            within_line,
            is_along_lines: array.form.is_along_rows(),
            is_aligned: spacing.is_some_and(|(first, _)| first.address().is_aligned_to(16)),
        }
    }

    /// Whether loads of 16 bytes are possible in the first member.
    pub fn is_regular(&self, element: ElementType) -> bool {
        let Self { between_lines, within_line, .. } = *self;
        let (fine, coarse) = if self.is_along_lines {
            (within_line, between_lines)
        } else {
            (between_lines, within_line)
        };
        self.is_aligned && fine == 1 && coarse % (16 / element.size() as isize) == 0
    }

    fn class(&self, element: ElementType) -> &'static str {
        match (self.is_along_lines, self.is_regular(element)) {
            (true, true) => "lines",
            (true, false) => "unaligned-lines",
            (false, true) => "across",
            (false, false) => "unaligned-across",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Problem {
    pub element: ElementType,
    pub output: ElementType,
    pub extents: Extents,
    pub a: Operand,
    pub b: Operand,
    pub c: Operand,
    pub is_triangular: bool,
}

impl Problem {
    /// Of the three operands, each moved once.
    pub fn bytes(&self) -> usize {
        let Extents { batch, rows, columns, depth } = self.extents;
        let members = |input: &Operand| if input.between_members == Some(0) { 1 } else { batch };
        let inputs = (members(&self.a) * rows + members(&self.b) * columns).saturating_mul(depth);
        inputs
            .saturating_mul(self.element.size())
            .saturating_add(batch * rows * columns * self.output.size())
    }

    pub fn orders(&self) -> Orders {
        Orders { a_along_depth: self.a.is_along_lines, b_along_depth: self.b.is_along_lines }
    }
}

impl select::Problem for Problem {
    type Plan = dyn Plan;

    fn signature(&self) -> Signature {
        let (Self { element, output, .. }, Extents { batch, rows, columns, depth }) =
            (*self, self.extents);
        let (a, b, c) = (self.a.class(element), self.b.class(element), self.c.class(output));
        let routine = if self.is_triangular { "gemmt" } else { "gemm" };
        Signature::new(
            format!("{routine} {element} to {output} a={a} b={b} c={c}"),
            [batch, rows, columns, depth],
        )
    }

    fn shipped_records() -> &'static [ShippedRecords] {
        static RECORDS: [ShippedRecords; 1] =
            [ShippedRecords::new("sm_90a", include_bytes!("../../tuning/h100.bundle"))];
        &RECORDS
    }
}

/// Which way the inputs are contiguous. Kernels are built for each combination.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Orders {
    a_along_depth: bool,
    b_along_depth: bool,
}

impl Orders {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..4).map(|bits| Self { a_along_depth: bits & 1 != 0, b_along_depth: bits & 2 != 0 })
    }

    /// Adds the orders to `Config`.
    pub fn configure(self, kernel: Kernel) -> Kernel {
        with_headers(kernel)
            .with_flag("a_along_depth", self.a_along_depth)
            .with_flag("b_along_depth", self.b_along_depth)
    }
}

pub(crate) trait Plan: Send + Sync + 'static {
    /// The bytes of scratch memory that it needs. The caller leases them, with any of its own.
    fn workspace(&self) -> usize {
        0
    }

    /// The most terms that one accumulator adds up in a row, of sums of this depth.
    fn chain(&self, depth: usize) -> usize {
        depth
    }

    /// # Safety
    /// The plan's problem came with this product from [`Product::oriented`], its operands fit
    /// together, and its output is not empty. `scratch` writes to the bytes that the plan needs.
    unsafe fn run(
        &self,
        stream: &Stream,
        product: &Product<'_>,
        scratch: Option<Access<'_>>,
    ) -> wavelane_kcache::Result<()>;
}
