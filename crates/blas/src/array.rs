//! One description of every operand: a batch of matrices in any storage, without its type.

use wavelane_hal::{Access, ElementType, Field, Slice};
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::gemm::is_along_lines;
use wavelane_primitives::plan::{Accesses, OriginParams};
use wavelane_primitives::{Factor, Flag, Memory, PACK_BYTES, Place, Start, Tensor, Triangle};

/// Where the members of a batch start.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Origin<'a> {
    Spaced {
        first: Access<'a>,
        step: isize,
    },
    /// `shift` elements past each address in `table`, which lie within `memory`.
    Listed {
        table: Access<'a>,
        memory: &'a [Access<'a>],
        shift: isize,
    },
}

#[apply(mirrored!)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Symmetry {
    None,
    Symmetric,
    Hermitian,
}

/// How the elements of one member lie, and what is implied about the rest.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Structure {
    #[hip("rows columns")]
    pub shape: [usize; 2],
    /// Index `i` of an axis adds `i · stride + i (i − 1) / 2 · curve`. Packed storage has a curve.
    #[hip("row_stride column_stride")]
    pub strides: [isize; 2],
    #[hip("row_curve column_curve")]
    pub curves: [isize; 2],
    /// Element (i, j) is stored if `-below ≤ j − i ≤ above`.
    pub below: isize,
    pub above: isize,
    pub symmetry: Symmetry,
    pub has_unit_diagonal: Flag,
    pub is_conjugated: Flag,
}

impl Structure {
    pub fn full(shape @ [rows, columns]: [usize; 2], strides: [isize; 2]) -> Self {
        let (no, below, above) = (false.into(), rows as isize, columns as isize);
        Self {
            shape,
            strides,
            curves: [0; 2],
            below,
            above,
            symmetry: Symmetry::None,
            has_unit_diagonal: no,
            is_conjugated: no,
        }
    }

    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self.curves.reverse();
        Self { below: self.above, above: self.below, ..self }
    }

    /// Whether every element is stored, at plain strides.
    pub fn is_dense(&self) -> bool {
        let [rows, columns] = self.shape.map(|extent| extent as isize);
        let implies_nothing = self.symmetry == Symmetry::None && !self.has_unit_diagonal.get();
        implies_nothing
            && self.curves == [0; 2]
            && self.below >= rows - 1
            && self.above >= columns - 1
    }

    /// Whether neighbours in memory are in one row.
    pub fn is_along_rows(&self) -> bool {
        match self.curves.map(|curve| curve != 0) {
            [true, false] => true,
            [false, true] => false,
            _ => is_along_lines(self.shape, self.strides),
        }
    }

    #[inline]
    pub fn offset(&self, row: usize, column: usize) -> isize {
        let along = |axis: usize, index: isize| {
            let curved = if self.curves[axis] == 0 {
                0
            } else {
                index * (index - 1) / 2 * self.curves[axis]
            };
            index.wrapping_mul(self.strides[axis]).wrapping_add(curved)
        };
        along(0, row as isize).wrapping_add(along(1, column as isize))
    }

    /// The columns that a row stores.
    #[inline]
    pub fn stored_columns(&self, row: usize) -> std::ops::Range<usize> {
        let clamped = |column: isize| column.clamp(0, self.shape[1] as isize) as usize;
        let start = clamped(row as isize - self.below);
        start..clamped((row as isize).saturating_add(self.above).saturating_add(1)).max(start)
    }

    /// The value that a member has, whether it is stored or implied.
    ///
    /// # Safety
    /// `member` is on the host and has this form, and the index is within the shape.
    #[inline]
    pub unsafe fn get<T: Field>(&self, member: *const T, row: usize, column: usize) -> T {
        let is_stored =
            |i: usize, j: usize| (-self.below..=self.above).contains(&(j as isize - i as isize));
        let is_hermitian = self.symmetry == Symmetry::Hermitian;
        let is_mirrored = self.symmetry != Symmetry::None && !is_stored(row, column);
        let (i, j) = if is_mirrored { (column, row) } else { (row, column) };
        if i == j && self.has_unit_diagonal.get() {
            return T::ONE;
        } else if !is_stored(i, j) {
            return T::ZERO;
        }
        // SAFETY: the caller's promise, and the element is stored.
        let value = unsafe { member.wrapping_offset(self.offset(i, j)).read() };
        if i == j && is_hermitian {
            T::from_f64(value.to_c64().re)
        } else if self.is_conjugated.get() != (is_mirrored && is_hermitian) {
            value.conjugate()
        } else {
            value
        }
    }
}

/// A batch of matrices. A vector is one column. A batch of one serves every member of the others.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Array<'a> {
    pub element: ElementType,
    pub members: usize,
    pub origin: Origin<'a>,
    pub form: Structure,
}

/// Mirrors `Array` in array.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct ArrayParams {
    pub origin: OriginParams,
    is_dense: Flag,
    #[hip("")]
    pub form: Structure,
}

impl<'a> Array<'a> {
    /// Column-major matrices, one after another.
    pub fn packed(
        element: ElementType,
        first: Access<'a>,
        members: usize,
        shape @ [rows, columns]: [usize; 2],
    ) -> Self {
        let origin = Origin::Spaced { first, step: (rows * columns) as isize };
        Self { element, members, origin, form: Structure::full(shape, [1, rows as isize]) }
    }

    pub fn rows(&self) -> usize {
        self.form.shape[0]
    }

    pub fn columns(&self) -> usize {
        self.form.shape[1]
    }

    pub fn is_empty(&self) -> bool {
        self.members == 0 || self.form.shape.contains(&0)
    }

    pub fn transposed(self) -> Self {
        Self { form: self.form.transposed(), ..self }
    }

    pub fn conjugated(mut self) -> Self {
        self.form.is_conjugated =
            (self.element.is_complex() && !self.form.is_conjugated.get()).into();
        self
    }

    /// Only one triangle counts as stored.
    pub fn triangle(mut self, triangle: Triangle) -> Self {
        let beyond =
            if triangle == Triangle::Lower { &mut self.form.above } else { &mut self.form.below };
        *beyond = 0.min(*beyond);
        self
    }

    /// One triangle is stored, and implies the other.
    pub fn mirrored(self, triangle: Triangle, symmetry: Symmetry) -> Self {
        let mut array = self.triangle(triangle);
        array.form.symmetry = symmetry;
        array
    }

    /// The band matrix whose diagonals are this array's rows, of which there are more than `above`.
    pub fn band(self, rows: usize, above: usize) -> Self {
        let ([diagonals, columns], [down, across]) = (self.form.shape, self.form.strides);
        let form = Structure {
            below: (diagonals - 1 - above) as isize,
            above: above as isize,
            is_conjugated: self.form.is_conjugated,
            ..Structure::full([rows, columns], [down, across.wrapping_sub(down)])
        };
        Self { form, ..self.shifted(down.wrapping_mul(above as isize)) }
    }

    /// The triangle that this vector holds column by column.
    pub fn unpacked(self, side: usize, triangle: Triangle) -> Self {
        let step = self.form.strides[0];
        let (across, curve) = if triangle == Triangle::Upper {
            (step, step)
        } else {
            (step.wrapping_mul(side as isize - 1), -step)
        };
        let form = Structure {
            curves: [0, curve],
            is_conjugated: self.form.is_conjugated,
            ..Structure::full([side; 2], [step, across])
        };
        Self { form, ..self }.triangle(triangle)
    }

    /// A vector, repeated as every column of a matrix.
    pub fn repeated(self, columns: usize) -> Self {
        let form = Structure::full([self.rows(), columns], [self.form.strides[0], 0]);
        Self { form: Structure { is_conjugated: self.form.is_conjugated, ..form }, ..self }
    }

    /// A rectangle within the shape. Only one on the diagonal keeps what is implied there.
    pub fn block(mut self, rows: std::ops::Range<usize>, columns: std::ops::Range<usize>) -> Self {
        self = self.shifted(self.form.offset(rows.start, columns.start));
        let (form, [top, left]) =
            (&mut self.form, [rows.start, columns.start].map(|start| start as isize));
        form.shape = [rows.len(), columns.len()];
        form.strides =
            [form.strides[0] + top * form.curves[0], form.strides[1] + left * form.curves[1]];
        (form.below, form.above) = (form.below + left - top, form.above + top - left);
        form.has_unit_diagonal = (form.has_unit_diagonal.get() && top == left).into();
        self
    }

    pub fn shifted(mut self, elements: isize) -> Self {
        match &mut self.origin {
            Origin::Spaced { first, .. } => {
                *first = first.byte_offset(elements.wrapping_mul(self.element.size() as isize))
            }
            Origin::Listed { shift, .. } => *shift += elements,
        }
        self
    }

    /// The address of the first member, and the distance to the next, unless they are listed.
    pub fn spacing(&self) -> Option<(Access<'a>, isize)> {
        match self.origin {
            Origin::Spaced { first, step } => {
                Some((first, if self.members > 1 { step } else { 0 }))
            }
            Origin::Listed { .. } => None,
        }
    }

    pub fn declare(&self, accesses: &mut Accesses<'a>) {
        match self.origin {
            Origin::Spaced { first, .. } => accesses.push(first),
            Origin::Listed { table, memory, .. } => {
                accesses.extend(memory.iter().copied().chain([table]))
            }
        }
    }

    pub fn origin_params(&self) -> OriginParams {
        match self.origin {
            Origin::Listed { table, shift, .. } => OriginParams::listed(table.address(), shift),
            Origin::Spaced { first, step } => {
                OriginParams::spaced(first.address(), if self.members > 1 { step } else { 0 })
            }
        }
    }

    /// A dense array as an operand of a plan, repeated if it has fewer members.
    #[inline]
    pub fn tensor(&self, operand: u8, members: usize) -> Tensor<Place, 3> {
        let (at, step) = match self.origin {
            Origin::Listed { shift, .. } => {
                let offset = shift * self.element.size() as isize;
                (Place { memory: Memory::Operand(operand), start: Start::Listed, offset }, 0)
            }
            Origin::Spaced { first, step } => {
                let at = Place::operand(operand, first.address().is_aligned_to(PACK_BYTES));
                (at, if self.members > 1 { step } else { 0 })
            }
        };
        let ([rows, columns], [down, across]) = (self.form.shape, self.form.strides);
        Tensor {
            at,
            element: self.element,
            rank: 3,
            shape: [members, rows, columns],
            strides: [step, down, across],
        }
    }

    /// An address for choosing a plan, which depends only on its alignment.
    pub fn aligned_nowhere() -> Access<'static> {
        Slice::<u128>::from(&[][..]).access()
    }

    pub fn params(&self) -> ArrayParams {
        ArrayParams {
            origin: self.origin_params(),
            form: self.form,
            is_dense: self.form.is_dense().into(),
        }
    }
}

impl Symmetry {
    /// The transpose, conjugated if the symmetry is Hermitian.
    pub fn adjoint(self, array: Array<'_>) -> Array<'_> {
        if self == Self::Hermitian { array.transposed().conjugated() } else { array.transposed() }
    }

    /// The factor of the mirror image of a term.
    pub fn mirror(self, factor: Factor<'_>) -> Factor<'_> {
        if self == Self::Hermitian { factor.conjugated() } else { factor }
    }
}
