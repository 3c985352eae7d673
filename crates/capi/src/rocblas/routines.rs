//! The one body of every routine. `cargo xtask capi` writes their entry points from the table: each
//! only passes on its number and its arguments.

use std::sync::LazyLock;

use wavelane_blas::classic::{Call, Integers, Number, Parameter, Results, Routine, Symbol};
use wavelane_blas::hal::{DevicePtr, ForeignMemory};
use wavelane_blas::{Blas, c64};

use super::arguments::{self, Arguments, Pointer, Word, read_number};
use super::check;
use super::handle::{Handle, State, lock};
use super::status::{Outcome, Status, guarded};

const NO_RESULTS: Results = Results(DevicePtr::NULL, Integers::Bits32);

/// `number` counts through [`Symbol::all`], and there is a word for each of that one's parameters.
#[unsafe(no_mangle)]
unsafe extern "C" fn wavelane_routine(handle: Handle, number: usize, words: *const Word) -> Status {
    static SYMBOLS: LazyLock<Vec<(Symbol, Vec<Parameter>)>> =
        LazyLock::new(|| Symbol::all().map(|it| (it, it.function.parameters())).collect());
    guarded(|| {
        let (symbol, parameters) = &SYMBOLS[number];
        let words = std::slice::from_raw_parts(words, parameters.len());
        let outcome =
            lock(handle).and_then(|mut state| run(&mut state, *symbol, parameters, words));
        outcome.map_err(|failure| failure.of(symbol))
    })
}

unsafe fn run(
    state: &mut State,
    symbol: Symbol,
    parameters: &[Parameter],
    words: &[Word],
) -> Outcome {
    let (routine, modes) = (symbol.function.routine(), state.modes);
    let checked = || {
        let Arguments { mut call, results, unknown_types } =
            arguments::read(symbol, parameters, words, modes.has_device_pointers)?;
        call.trace(state.query.as_ref().unwrap_or(&state.blas));
        check::operations(&call)?;
        let has_work = check::sizes(&mut call, parameters)?;
        unknown_types.filter(|_| has_work).map_or(Ok((has_work.then_some(call), results)), Err)
    };
    if let Some(query) = &state.query {
        return measure(state, query, routine, checked().map(|(call, _)| call));
    }
    let (call, results) = checked()?;
    if routine.is_reduction() && (call.is_some() || routine != Routine::Dot) {
        Status::InvalidPointer.unless(!results.is_null(), "the result is null")?;
    }
    let Some(mut call) = call else { return Ok(()) };
    if call.function.arrays().any(|name| call[name].address == DevicePtr::NULL) {
        fetch_factors(state, &mut call)?;
    }
    if !check::pointers(&mut call)? {
        return Ok(());
    }

    let is_for_host = !modes.has_device_pointers && !state.blas.stream().device().is_cpu();
    if is_for_host && routine.makes_rotation() {
        let blas = state.on_host()?;
        return Ok(call.run(blas, &ForeignMemory::on(blas.stream().device()), NO_RESULTS)?);
    }
    let cause = "in the host's pointer mode, a batch takes one param, at a stride of zero";
    Status::NotImplemented.unless(modes.has_device_pointers || call.rotations.is_none(), cause)?;
    modes.timed(state.stream, || {
        if is_for_host && routine.is_reduction() {
            return reduce_to_host(state, &call, results, symbol.integers);
        }
        let results = Results(DevicePtr::from_ptr(results), symbol.integers);
        Ok(call.run(&state.blas, &state.memory, results)?)
    })
}

/// Answers a size query, in which no pointer counts, and a GEMM refuses nothing.
unsafe fn measure(
    state: &State,
    query: &Blas,
    routine: Routine,
    call: Outcome<Option<Call>>,
) -> Outcome {
    let before = query.workspace_wanted();
    match call {
        Ok(Some(call)) => call.run(query, &state.memory, NO_RESULTS)?,
        Err(failure) if routine != Routine::Gemm => return Err(failure),
        _ => {}
    }
    let has_grown = query.workspace_wanted() > before;
    Err(if has_grown { Status::SizeIncreased } else { Status::SizeUnchanged }.quietly())
}

/// Only a factor's value says whether an array may be null, so then the host waits for it.
unsafe fn fetch_factors(state: &State, call: &mut Call) -> Outcome {
    let stream = state.blas.stream();
    for factor in [&mut call.alpha, &mut call.beta] {
        if let Number::At(address, element) = *factor
            && address != DevicePtr::NULL
            && !stream.is_capturing()
        {
            let (mut bytes, size) = ([0u8; size_of::<c64>()], element.size());
            stream.read(state.memory.slice(address, size), &mut bytes[..size])?;
            *factor = read_number(bytes.as_mut_ptr().cast(), element);
        }
    }
    Ok(())
}

unsafe fn reduce_to_host(
    state: &State,
    call: &Call,
    results: Pointer,
    integers: Integers,
) -> Outcome {
    let stream = state.blas.stream();
    let bytes = call.members().saturating_mul(call.result_size(integers));
    let mut staged = stream.uninitialized::<u8>(bytes)?;
    // The stream must follow the memory's last user, which the call itself does not track.
    stream.enqueue(&[staged.as_slice_mut().access()], drop)?;
    call.run(&state.blas, &state.memory, Results(staged.as_slice().access().address(), integers))?;
    Ok(stream.read(&staged, std::slice::from_raw_parts_mut(results.cast(), bytes))?)
}
