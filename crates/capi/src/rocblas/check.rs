//! rocBLAS's checks and quick returns, in its order. Each says whether there is anything to do.

use wavelane_blas::c64;
use wavelane_blas::classic::{Call, Name, Number, Operation, Parameter, Routine, Storage};
use wavelane_blas::hal::DevicePtr;

use super::status::{Outcome, Status};

pub fn operations(call: &Call) -> Outcome {
    use Routine::*;
    let refused = match call.function.routine() {
        Syrk | Syr2k | Syrkx if call.types.input.is_complex() => Operation::Adjoint,
        MinProduct => Operation::Adjoint,
        Herk | Her2k | Herkx => Operation::Transposed,
        _ => return Ok(()),
    };
    let kind = if refused == Operation::Adjoint { "a conjugate" } else { "a plain" };
    let is_taken = call.trans_a != refused && call.trans_b != refused;
    Status::InvalidValue.unless(is_taken, format_args!("it does not take {kind} transpose"))
}

pub fn sizes(call: &mut Call, parameters: &[Parameter]) -> Outcome<bool> {
    use Routine::*;
    let (routine, is_vector) = (call.function.routine(), |name| matches!(name, Name::X | Name::Y));
    if routine.makes_rotation() {
        return Ok(call.batch_count > 0);
    } else if call.function.arrays().all(is_vector) {
        // A vector routine refuses no size, and a reduction of nothing gives zero.
        let is_backward = call[Name::X].leading <= 0 && call.function.arrays().count() == 1;
        call.n = if is_backward { 0 } else { call.n.max(0) };
        return Ok(call.batch_count > 0 && (call.n > 0 || routine.is_reduction()));
    }

    let Call { m, n, k, kl, ku, batch_count, .. } = *call;
    let sizes =
        [("m", m), ("n", n), ("k", k), ("kl", kl), ("ku", ku), ("batch_count", batch_count)];
    for (name, size) in sizes {
        Status::InvalidSize
            .unless(size >= 0, format_args!("{name} is {size}, which is negative"))?;
    }
    let is_level_two = routine != Dgmm && call.function.arrays().any(is_vector);
    for shape in call.shapes() {
        let (letter, leading) = (shape.name.letter(), call[shape.name].leading);
        if shape.has_columns() {
            let least = shape.stored()[0].max(is_level_two.into());
            let cause = format_args!("ld{letter} is {leading}, and must be at least {least}");
            Status::InvalidSize.unless(leading >= 0 && leading as usize >= least, cause)?;
        } else if shape.storage == Storage::Vector && is_level_two {
            Status::InvalidSize.unless(leading != 0, format_args!("inc{letter} is zero"))?;
        }
    }
    for name in [Name::A, Name::B].into_iter().filter(|_| routine == Geam) {
        let (input, output) = (call[name], call[Name::C]);
        let lies_alike =
            input.leading == output.leading && call.shape(name).operation == Operation::Plain;
        let cause =
            format_args!("C is {name:?}, and is transposed or has another leading dimension");
        Status::InvalidSize.unless(input.address != output.address || lies_alike, cause)?;
    }
    Ok((m > 0 || !parameters.contains(&Parameter::M)) && n > 0 && batch_count > 0)
}

/// A pointer that is not used may be null.
pub fn pointers(call: &mut Call) -> Outcome<bool> {
    use Routine::*;
    let (routine, function) = (call.function.routine(), call.function);
    let has_depth =
        matches!(routine, Gemm | Gemmt | MinProduct | Syrk | Herk | Syr2k | Her2k | Syrkx | Herkx);
    if has_depth && call.k == 0 {
        call.alpha = Number::Real(0.0);
    }
    for (name, number) in [("alpha", call.alpha), ("beta", call.beta)] {
        let is_null = matches!(number, Number::At(DevicePtr::NULL, _));
        Status::InvalidPointer.unless(!is_null, format_args!("{name} is null"))?;
    }
    let lacks_rotations = call.rotations.is_some_and(|it| it.address == DevicePtr::NULL);
    Status::InvalidPointer.unless(!lacks_rotations, "param is null")?;

    let [alpha_is_zero, beta_is_zero] =
        [call.alpha, call.beta].map(|number| number.value() == Some(c64::ZERO));
    let old_output = function.separate_output().map(|[old, _]| old);
    let is_in_place =
        function.separate_output().is_none_or(|[old, new]| call[old].address == call[new].address);
    let changes_nothing = match routine {
        Rotm => call.rotations.is_none() && call.rotation[0] == -2.0,
        Axpy | Ger | Syr | Her | Syr2 | Her2 => alpha_is_zero,
        Rot | Geam | MinProduct => false,
        _ => alpha_is_zero && call.beta.value() == Some(c64::ONE) && is_in_place,
    };
    if changes_nothing {
        return Ok(false);
    }
    for name in function.arrays() {
        let is_scaled_by_beta =
            (routine, name) == (Geam, Name::B) || (routine != Trmm && old_output == Some(name));
        let is_unused = match () {
            () if routine.is_reduction() => call.n == 0,
            () if is_scaled_by_beta => beta_is_zero,
            () => alpha_is_zero && !function.writes(name),
        };
        let is_there = call[name].address != DevicePtr::NULL;
        Status::InvalidPointer.unless(is_there || is_unused, format_args!("{name:?} is null"))?;
    }
    if let Some([old, new]) = function.separate_output().filter(|_| is_in_place) {
        let status = if routine == Trmm { Status::InvalidValue } else { Status::InvalidSize };
        let cause = format_args!("{old:?} is {new:?}, and their leading dimensions differ");
        status.unless(call[old].leading == call[new].leading, cause)?;
    }
    Ok(true)
}
