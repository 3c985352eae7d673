//! The rocBLAS call that does the same work as a routine on views.
//!
//! A row-major output makes it the transposed problem. Strides that BLAS cannot express become
//! packed ones.

use smallvec::SmallVec;
use wavelane_hal::ElementType;
use wavelane_primitives::Factor;

use super::{Batching, Call, Function, Name, Number, Operand, Operation, Routine, Variant};
use crate::array::{Array, Origin};
use crate::routine::Invocation;
use crate::{Side, Triangle};

/// Whether BLAS would call it the transpose of what is stored.
fn is_flipped(array: &Array<'_>) -> bool {
    let ([down, across], [down_curve, across_curve]) = (array.form.strides, array.form.curves);
    let is_plainly_columns = down == 1 && down_curve == 0 && across >= array.rows() as isize;
    across_curve == 0 && !is_plainly_columns && array.form.is_along_rows()
}

fn operation(array: &Array<'_>) -> Operation {
    match (is_flipped(array), array.form.is_conjugated.get()) {
        (false, _) => Operation::Plain,
        (true, false) => Operation::Transposed,
        (true, true) => Operation::Adjoint,
    }
}

fn number(factor: &Factor<'_>, element: ElementType) -> Number {
    match (factor.access(), factor.value().unwrap_or_default()) {
        (Some(access), _) if factor.is_real() => Number::At(access.address(), element.real()),
        (Some(access), _) => Number::At(access.address(), element),
        (None, value) if factor.is_real() => Number::Real(value.re),
        (None, value) => Number::Complex(value),
    }
}

fn function(routine: Routine, arrays: &[Array<'_>]) -> Function {
    use Routine::*;
    let any = |holds: fn(&Array<'_>) -> bool| arrays.iter().any(holds);
    let element = arrays[0].element;
    let variant = match routine {
        Dot | Ger if any(|array| array.form.is_conjugated.get()) => Variant::Conjugated,
        _ if any(|array| array.form.curves != [0; 2]) => Variant::Packed,
        _ if any(|array| !array.form.is_dense()) => Variant::Band,
        _ => Variant::Plain,
    };
    let batching = if any(|array| matches!(array.origin, Origin::Listed { .. })) {
        Batching::Listed
    } else if any(|array| array.members != 1) {
        Batching::Strided
    } else {
        Batching::Single
    };
    let mut real_twins = [Hemv, Her, Her2, Hemm, Herk, Her2k, Herkx]
        .into_iter()
        .zip([Symv, Syr, Syr2, Symm, Syrk, Syr2k, Syrkx]);
    let twin = real_twins.find(|pair| pair.0 == routine && !element.is_complex());
    let plain = Function::new(twin.map_or(routine, |pair| pair.1), variant, batching);
    let is_mixed = routine == Gemm && !ElementType::FIELDS.contains(&element);
    if is_mixed { plain.extended(element) } else { plain }
}

impl Call {
    pub(crate) fn describing(invocation: &Invocation<'_>) -> Self {
        let mut arrays: SmallVec<[_; 5]> = invocation.operands.into();
        let mut call = Self::new(function(invocation.routine, &arrays), arrays[0].element);
        (call.side, call.uplo, call.diag) =
            (invocation.side, invocation.triangle, invocation.diagonal);
        call.semiring = invocation.semiring;
        call.orient(&mut arrays);
        call.measure(&arrays);

        if invocation.routine == Routine::Scal && invocation.factors[0].is_real() {
            call.types.factor = call.types.factor.real();
        }
        let number = |factor| number(factor, call.types.compute);
        let mut factors = invocation.factors.iter().map(number);
        (call.alpha, call.beta) =
            (factors.next().unwrap_or(call.alpha), factors.next().unwrap_or(call.beta));
        call.rotation[0] = call.alpha.value().map_or(f64::NAN, |flag| flag.re);
        if call.function.separate_output().is_some() {
            arrays.push(arrays[arrays.len() - 1]);
        }
        for (name, array) in call.function.arrays().zip(&arrays) {
            call.place(name, array);
        }
        call
    }

    /// Transposes the whole problem if its output is a row-major matrix.
    fn orient(&mut self, arrays: &mut [Array<'_>]) {
        use Routine::*;
        let (routine, last) = (self.function.routine(), arrays.len() - 1);
        if matches!(self.function.arrays().last(), Some(Name::X | Name::Y))
            || !is_flipped(&arrays[last])
        {
            return;
        }
        self.uplo = self.uplo.t();
        self.side = if self.side == Side::Left { Side::Right } else { Side::Left };
        if matches!(routine, Ger | Gemm | Gemmt | MinProduct) {
            arrays.swap(0, 1);
        }
        let keeps_inputs = matches!(routine, Syrk | Herk | Syr2k | Her2k | Syrkx | Herkx);
        for (index, (name, array)) in self.function.arrays().zip(arrays).enumerate() {
            if !matches!(name, Name::X | Name::Y) && (index == last || !keeps_inputs) {
                *array = array.transposed();
            }
        }
    }

    fn measure(&mut self, arrays: &[Array<'_>]) {
        let (routine, first, output) =
            (self.function.routine(), arrays[0], arrays[arrays.len() - 1]);
        let stored = if is_flipped(&first) { first.transposed() } else { first };
        (self.trans_a, self.trans_b) =
            (operation(&first), arrays.get(1).map_or(Operation::Plain, operation));
        if (routine.is_triangular() || routine.reads_half()) && is_flipped(&first) {
            self.uplo = self.uplo.t();
        }
        let [m, n] = match self.function.arrays().last() {
            _ if routine == Routine::Gemv => stored.form.shape,
            Some(Name::X | Name::Y) => [output.rows(); 2],
            _ => output.form.shape,
        };
        (self.m, self.n, self.kl, self.ku) =
            (m as i64, n as i64, stored.form.below as i64, stored.form.above as i64);
        self.k = match (self.function.variant(), self.uplo) {
            (Variant::Band, Triangle::Lower) => self.kl,
            (Variant::Band, Triangle::Upper) => self.ku,
            _ => first.columns() as i64,
        };
        self.batch_count =
            arrays.iter().map(|array| array.members).rfind(|&count| count != 1).unwrap_or(1) as i64;
        if !routine.is_reduction() {
            self.types.output = output.element;
        }
    }

    fn place(&mut self, name: Name, array: &Array<'_>) {
        let (shape, step) = (self.shape(name), array.spacing().map_or(0, |(_, step)| step as i64));
        let [rows, columns] = shape.stored().map(|extent| extent.max(1) as i64);
        let is_vector = matches!(name, Name::X | Name::Y);
        let stored = if !is_vector && is_flipped(array) { array.transposed() } else { *array };
        let [down, across] = stored.form.strides.map(|stride| stride as i64);
        let across = across.saturating_add((self.function.variant() == Variant::Band).into());
        let (leading, span) = match down {
            _ if is_vector => (down, down.saturating_mul(rows).saturating_abs()),
            1 if across >= rows && shape.has_columns() => (across, across.saturating_mul(columns)),
            _ => (rows, rows.saturating_mul(columns)),
        };
        let stride = if shape.is_written || step < 0 { step.max(span) } else { step };
        self[name] = Operand { address: array.origin_params().data, leading, stride };
    }
}
