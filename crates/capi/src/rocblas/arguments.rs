//! Reading a function's arguments in the order of its parameters.

use std::ffi::c_void;

use wavelane_blas::classic::{
    Batching, Call, Name, Number, Operand, Operation, Parameter, Role, Routine, Symbol, Types,
    type_from_number, type_name,
};
use wavelane_blas::hal::{DevicePtr, ElementType};
use wavelane_blas::{Diagonal, Element, Semiring, Side, Triangle, bf16, c32, c64, f16};

use super::status::{Failure, Outcome, Status};

pub type Pointer = *mut c_void;

/// One argument: an integer, or an address.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Word(i64);

impl Word {
    fn pointer(self) -> Pointer {
        std::ptr::with_exposed_provenance_mut(self.0 as usize)
    }

    fn address(self) -> DevicePtr {
        DevicePtr::from_ptr(self.pointer())
    }

    fn choice<T: Copy>(self, name: &str, first: i64, choices: &[T]) -> Outcome<T> {
        let last = first + choices.len() as i64 - 1;
        choices.get((self.0 - first) as usize).copied().ok_or_else(|| {
            let cause = format_args!("{name} is {}, and must be from {first} to {last}", self.0);
            Status::InvalidValue.because(cause)
        })
    }

    fn operation(self, name: &str) -> Outcome<Operation> {
        self.choice(name, 111, &[Operation::Plain, Operation::Transposed, Operation::Adjoint])
    }
}

/// A number of this type on the host.
pub unsafe fn read_number(pointer: Pointer, element: ElementType) -> Number {
    unsafe fn read<T: Element>(pointer: Pointer) -> c64 {
        pointer.cast::<T>().read_unaligned().to_c64()
    }

    match element {
        ElementType::C32 => Number::Complex(read::<c32>(pointer)),
        ElementType::C64 => Number::Complex(read::<c64>(pointer)),
        ElementType::F16 => Number::Real(read::<f16>(pointer).re),
        ElementType::Bf16 => Number::Real(read::<bf16>(pointer).re),
        ElementType::F64 => Number::Real(read::<f64>(pointer).re),
        ElementType::I32 => Number::Real(read::<i32>(pointer).re),
        _ => Number::Real(read::<f32>(pointer).re),
    }
}

pub struct Arguments {
    pub call: Call,
    /// Of a reduction.
    pub results: Pointer,
    /// rocBLAS looks at an `_ex` function's types only once the sizes have passed.
    pub unknown_types: Option<Failure>,
}

/// A null factor or rotation stays one, for the checks to find.
pub unsafe fn read(
    Symbol { function, types, .. }: Symbol,
    parameters: &[Parameter],
    words: &[Word],
    has_device_pointers: bool,
) -> Outcome<Arguments> {
    let (mut call, mut results) = (Call::new(function, types.input), std::ptr::null_mut());
    let (mut factors, mut rotations) = ([None; 2], None);
    let arguments = || parameters.iter().copied().zip(words.iter().copied());
    for (parameter, word) in arguments() {
        use Parameter::*;
        match parameter {
            TransA => call.trans_a = word.operation("transA")?,
            TransB => call.trans_b = word.operation("transB")?,
            Uplo => call.uplo = word.choice("uplo", 121, &[Triangle::Upper, Triangle::Lower])?,
            Diag => call.diag = word.choice("diag", 131, &[Diagonal::Stored, Diagonal::Unit])?,
            Hand => call.side = word.choice("side", 141, &[Side::Left, Side::Right])?,
            Semiring => call.semiring = word.choice("geam_ex_op", 0, &SEMIRINGS)?,
            M => call.m = word.0,
            N => call.n = word.0,
            K => call.k = word.0,
            Kl => call.kl = word.0,
            Ku => call.ku = word.0,
            Count => call.batch_count = word.0,
            Alpha => factors[0] = Some(word),
            Beta => factors[1] = Some(word),
            Array(name) => call[name].address = word.address(),
            Leading(name) => call[name].leading = word.0,
            Stride(name) => call[name].stride = word.0,
            Results => results = word.pointer(),
            Rotation => {
                rotations = Some(Operand { address: word.address(), leading: 1, stride: 0 })
            }
            RotationStride => rotations = rotations.map(|it| Operand { stride: word.0, ..it }),
            Type(_) | Algo | Solution | Flags | Inverse | InverseSize | InverseStride => {}
        }
    }

    let given = arguments().filter_map(|(parameter, word)| match parameter {
        Parameter::Type(role) => Some((role, word.0)),
        _ => None,
    });
    call.types = match function.is_extended().then(|| types_among(&call, given)) {
        Some(Err(failure)) => return Ok(Arguments { call, results, unknown_types: Some(failure) }),
        Some(Ok(types)) => types,
        None => types,
    };
    let number = |word: Word, element| match word.pointer() {
        pointer if has_device_pointers || pointer.is_null() => Number::At(word.address(), element),
        pointer => read_number(pointer, element),
    };
    let [alpha_type, beta_type] = function.factor_types(call.types);
    call.alpha = factors[0].map_or(call.alpha, |word| number(word, alpha_type));
    call.beta = factors[1].map_or(call.beta, |word| number(word, beta_type));

    call.rotations = rotations;
    let is_shared = |it: &Operand| function.batching != Batching::Listed && it.stride == 0;
    let on_host = rotations.filter(|it| !has_device_pointers && it.address != DevicePtr::NULL);
    if let Some(Operand { address, .. }) = on_host.filter(is_shared) {
        let at = |index| address.as_ptr::<c_void>().byte_add(index * types.input.size());
        let value = |index| read_number(at(index), types.input).value().unwrap_or_default().re;
        (call.rotation, call.rotations) = (std::array::from_fn(value), None);
    }
    Ok(Arguments { call, results, unknown_types: None })
}

const SEMIRINGS: [Semiring; 2] = [Semiring::MinPlus, Semiring::PlusMin];

/// The function's combination that has all the types that were given.
fn types_among(call: &Call, given: impl Iterator<Item = (Role, i64)> + Clone) -> Outcome<Types> {
    let fits = |types: &Types| {
        given.clone().all(|(role, number)| type_from_number(number) == Some(types.of(role)))
    };
    call.function.types().find(fits).ok_or_else(|| {
        let mut outputs = given.clone().filter(|it| it.0 == Role::Output).map(|it| it.1);
        let is_in_place = call[Name::C].address == call[Name::D].address;
        if call.function.routine() == Routine::Gemm
            && is_in_place
            && outputs.next() != outputs.next()
        {
            return Status::InvalidValue.because("C is D, and their types differ");
        }
        let name = |(_, number): (_, i64)| {
            type_from_number(number).map_or(number.to_string(), |it| type_name(it).to_owned())
        };
        let names = Vec::from_iter(given.clone().map(name)).join(", ");
        Status::NotImplemented.because(format_args!("it does not take the types {names}"))
    })
}
