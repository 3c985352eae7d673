//! A product in the one orientation that solvers handle: the output's rows are its finer lines.

use wavelane_hal::{Access, DevicePtr, ElementType, Float, Mutability, View};
use wavelane_kcache::select::{self, Signature};
use wavelane_kcache::{Handle, Kernel, Source, embed};

use crate::Result;
use crate::error::same_size;
use crate::tiling::Extents;

/// The strides of a batch of matrices, seen as lines: the rows of A and C, and the columns of B.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub(crate) struct Strides {
    pub batch: isize,
    pub line: isize,
    /// Within a line.
    pub element: isize,
}

impl Strides {
    fn transposed(self) -> Self {
        Self { batch: self.batch, line: self.element, element: self.line }
    }

    /// Whether neighbours in memory are in one line, given how many lines of what length there are.
    fn is_along_lines(self, lines: usize, length: usize) -> bool {
        let rank = |stride: isize, extent| {
            (stride != 1, extent <= 1 || stride == 0, stride.unsigned_abs())
        };
        rank(self.element, length) <= rank(self.line, lines)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    pub strides: Strides,
    pub is_along_lines: bool,
    /// Whether it starts on a multiple of 16 bytes.
    pub is_aligned: bool,
}

impl Operand {
    fn new(strides: Strides, lines: usize, length: usize, access: Access<'_>) -> Self {
        let is_along_lines = strides.is_along_lines(lines, length);
        Self { strides, is_along_lines, is_aligned: access.address().is_aligned_to(16) }
    }

    /// Mirrors `MatrixInput` and `MatrixOutput` in the kernels.
    pub fn at(&self, access: Access<'_>) -> Placed {
        Placed { data: access.address(), strides: self.strides }
    }

    /// The order, and whether wide loads are possible.
    fn class(&self, element: ElementType) -> &'static str {
        let Strides { line, element: fine, .. } =
            if self.is_along_lines { self.strides } else { self.strides.transposed() };
        let is_regular = self.is_aligned && fine == 1 && line % (16 / element.size() as isize) == 0;
        match (self.is_along_lines, is_regular) {
            (true, true) => "lines",
            (true, false) => "unaligned-lines",
            (false, true) => "across",
            (false, false) => "unaligned-across",
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Placed {
    pub data: DevicePtr,
    pub strides: Strides,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Problem {
    pub element: ElementType,
    pub extents: Extents,
    pub a: Operand,
    pub b: Operand,
    pub c: Operand,
}

impl Problem {
    /// Checks the shapes, and gives the problem and its A, B and C.
    pub fn of<'a, T: Float, M: Mutability>(
        a: &View<'a, T, 3>,
        b: &View<'a, T, 3>,
        c: &View<'a, T, 3, M>,
    ) -> Result<(Self, [Access<'a>; 3])> {
        let ([batch, rows, columns], [_, _, depth]) = (c.shape(), a.shape());
        same_size("gemm", ("the batch of a", a.shape()[0]), ("the batch of c", batch))?;
        same_size("gemm", ("the batch of b", b.shape()[0]), ("the batch of c", batch))?;
        same_size("gemm", ("the column count of a", depth), ("the row count of b", b.shape()[1]))?;
        same_size("gemm", ("the row count of a", a.shape()[1]), ("the row count of c", rows))?;
        same_size(
            "gemm",
            ("the column count of b", b.shape()[2]),
            ("the column count of c", columns),
        )?;
        Ok(Self::orient(a, b, c))
    }

    /// A column-major output becomes Cᵀ = Bᵀ Aᵀ.
    pub fn orient<'a, T: Float, M: Mutability>(
        a: &View<'a, T, 3>,
        b: &View<'a, T, 3>,
        c: &View<'a, T, 3, M>,
    ) -> (Self, [Access<'a>; 3]) {
        let ([batch, rows, columns], [_, _, depth]) = (c.shape(), a.shape());
        let by_rows = |[between, line, element]: [isize; 3]| Strides {
            batch: if batch > 1 { between } else { 0 },
            line,
            element,
        };
        let left = (Operand::new(by_rows(a.strides()), rows, depth, a.access()), rows, a.access());
        let right = (
            Operand::new(by_rows(b.strides()).transposed(), columns, depth, b.access()),
            columns,
            b.access(),
        );
        let output = by_rows(c.strides());
        let ((a, rows, a_access), (b, columns, b_access), output) =
            if output.is_along_lines(rows, columns) {
                (left, right, output)
            } else {
                (right, left, output.transposed())
            };
        let extents = Extents { batch, rows, columns, depth };
        let problem = Self {
            element: T::TYPE,
            extents,
            a,
            b,
            c: Operand::new(output, rows, columns, c.access()),
        };
        (problem, [a_access, b_access, c.access()])
    }

    pub fn orders(&self) -> Orders {
        Orders { a_along_depth: self.a.is_along_lines, b_along_depth: self.b.is_along_lines }
    }
}

impl select::Problem for Problem {
    type Plan = dyn Plan;

    fn signature(&self) -> Signature {
        let Extents { batch, rows, columns, depth } = self.extents;
        let [a, b, c] = [self.a, self.b, self.c].map(|operand| operand.class(self.element));
        Signature::new(
            format!("gemm {} a={a} b={b} c={c}", self.element),
            [batch, rows, columns, depth],
        )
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

    /// Adds the orders to `Config`, and the header that both GEMM kernels include.
    pub fn configure(self, kernel: Kernel) -> Kernel {
        static OUTPUT: Source = embed!("matrix_output.h");
        kernel
            .with_header(&OUTPUT)
            .with_flag("a_along_depth", self.a_along_depth)
            .with_flag("b_along_depth", self.b_along_depth)
    }
}

pub(crate) struct Call<'a> {
    pub alpha: f64,
    pub a: Access<'a>,
    pub b: Access<'a>,
    pub beta: f64,
    pub c: Access<'a>,
}

pub(crate) trait Plan: Send + Sync + 'static {
    /// # Safety
    /// The operands are laid out as in the plan's problem, whose output is not empty.
    unsafe fn run(&self, handle: &Handle, call: &Call<'_>) -> wavelane_kcache::Result<()>;
}
