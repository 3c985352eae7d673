//! rocBLAS's checks and quick returns, in its order, and the call that follows them.

use wavelane_blas::classic::{Call, Function, Name, Number, Results, Routine};
use wavelane_blas::hal::DevicePtr;
use wavelane_blas::{Blas, c64};

use super::arguments::{self, Pointer, Types, Word};
use super::handle::{Handle, State, with_state};
use super::status::{Outcome, Status};

pub unsafe fn call(handle: Handle, function: Function, types: Types, words: &[Word]) -> Status {
    with_state(handle, |state| {
        let read = arguments::read(function, types, words, state.has_device_pointers);
        if let Some(query) = &state.query {
            return measure(state, query, function, read.map(|(call, _)| call));
        }
        let (mut call, result) = read?;
        call.trace(&state.blas);
        if !check_sizes(&mut call)? || !check_pointers(&mut call)? {
            return Ok(());
        }
        if function.routine().is_reduction() {
            return reduce(state, &call, result);
        }
        Ok(call.run(&state.blas, &state.memory, Results(DevicePtr::NULL))?)
    })
}

/// Answers a size query, in which no pointer counts.
unsafe fn measure(state: &State, query: &Blas, function: Function, call: Outcome<Call>) -> Outcome {
    let before = query.workspace_wanted();
    match call.and_then(|mut call| Ok(check_sizes(&mut call)?.then_some(call))) {
        Ok(Some(call)) => call.run(query, &state.memory, Results(DevicePtr::NULL))?,
        Err(status) if function.routine() != Routine::Gemm => return Err(status),
        _ => {}
    }
    Err(if query.workspace_wanted() > before {
        Status::SizeIncreased
    } else {
        Status::SizeUnchanged
    })
}

/// Says whether there is anything to do.
fn check_sizes(call: &mut Call) -> Outcome<bool> {
    let (routine, has_matrices) =
        (call.function.routine(), call.shapes().any(|shape| shape.has_columns()));
    if !has_matrices {
        // A vector routine refuses no size, and a reduction of nothing gives zero.
        let is_backward =
            call[Name::X].leading <= 0 && matches!(routine, Routine::Scal | Routine::Nrm2);
        call.n = if is_backward { 0 } else { call.n.max(0) };
        return Ok(call.batch_count > 0 && (call.n > 0 || routine.is_reduction()));
    }

    let least = i64::from(routine == Routine::Gemv);
    let arrays_fit = call.shapes().all(|shape| match call[shape.name].leading {
        leading if shape.has_columns() => leading >= least.max(shape.stored()[0] as i64),
        increment => increment != 0,
    });
    let outputs_agree = call.function.separate_output().is_none_or(|[old, new]| {
        call[old].address != call[new].address || call[old].leading == call[new].leading
    });
    let sizes = [call.m, call.n, call.k, call.batch_count];
    Status::InvalidSize
        .unless(arrays_fit && outputs_agree && sizes.iter().all(|&size| size >= 0))?;
    Ok(call.m > 0 && call.n > 0 && call.batch_count > 0)
}

/// Says whether there is anything to do. A pointer that is not used may be null.
fn check_pointers(call: &mut Call) -> Outcome<bool> {
    let (routine, [has_alpha, has_beta]) = (call.function.routine(), call.function.has_factors());
    if routine == Routine::Gemm && call.k == 0 {
        call.alpha = Number::Real(0.0);
    }
    let is_null = |number| matches!(number, Number::At(DevicePtr::NULL, _));
    Status::InvalidPointer.unless(!is_null(call.alpha) && !is_null(call.beta))?;

    let (ignores_inputs, beta) =
        (has_alpha && call.alpha.value() == Some(c64::ZERO), call.beta.value());
    let separate = call
        .function
        .separate_output()
        .filter(|&[old, new]| call[old].address != call[new].address);
    let keeps_output =
        routine == Routine::Axpy || (has_beta && beta == Some(c64::ONE) && separate.is_none());
    if ignores_inputs && keeps_output {
        return Ok(false);
    }
    for shape in call.shapes() {
        let is_old_output =
            call.function.separate_output().is_some_and(|[old, _]| old == shape.name);
        let is_used = if is_old_output {
            beta != Some(c64::ZERO)
        } else {
            shape.is_written || !ignores_inputs
        };
        Status::InvalidPointer
            .unless(!is_used || call.n == 0 || call[shape.name].address != DevicePtr::NULL)?;
    }
    Ok(true)
}

unsafe fn reduce(state: &State, call: &Call, result: Pointer) -> Outcome {
    Status::InvalidPointer.unless(!result.is_null())?;
    let stream = state.blas.stream();
    if state.has_device_pointers || stream.device().is_cpu() {
        return Ok(call.run(&state.blas, &state.memory, Results(DevicePtr::from_ptr(result)))?);
    }
    let mut staged = stream.uninitialized::<u8>(call.members() * call.result_size())?;
    // The stream must follow the memory's last user, which the call itself does not track.
    stream.enqueue(&[staged.as_slice_mut().access()], drop)?;
    call.run(&state.blas, &state.memory, Results(staged.as_slice().access().address()))?;
    Ok(stream.read(&staged, std::slice::from_raw_parts_mut(result.cast(), staged.len()))?)
}
