//! Reading a function's arguments in the order of its parameters.

use std::ffi::{c_int, c_void};

use wavelane_blas::classic::{
    Batching, Call, Function, Name, Number, Operation, Parameter, Variant,
};
use wavelane_blas::hal::{DevicePtr, ElementType};
use wavelane_blas::{Diagonal, Element, Side, Triangle, c32, c64, f16};

use super::status::{Outcome, Status};

pub type Pointer = *mut c_void;

/// One argument, of any type.
#[derive(Clone, Copy)]
pub struct Word {
    integer: i64,
    pointer: Pointer,
}

impl From<i64> for Word {
    fn from(integer: i64) -> Self {
        Self { integer, pointer: std::ptr::null_mut() }
    }
}

impl From<c_int> for Word {
    fn from(integer: c_int) -> Self {
        i64::from(integer).into()
    }
}

impl From<Pointer> for Word {
    fn from(pointer: Pointer) -> Self {
        Self { integer: 0, pointer }
    }
}

impl Word {
    fn choice<T: Copy>(self, first: i64, choices: &[T]) -> Outcome<T> {
        choices.get((self.integer - first) as usize).copied().ok_or(Status::InvalidValue)
    }

    fn operation(self) -> Outcome<Operation> {
        self.choice(111, &[Operation::Plain, Operation::Transposed, Operation::Adjoint])
    }

    fn datatype(self) -> Outcome<ElementType> {
        use ElementType::*;
        let codes = [
            (150, F16),
            (151, F32),
            (152, F64),
            (154, C32),
            (155, C64),
            (160, I8),
            (162, I32),
            (168, Bf16),
        ];
        codes
            .into_iter()
            .find(|code| code.0 == self.integer)
            .map(|code| code.1)
            .ok_or(Status::NotImplemented)
    }

    /// A null pointer stays one, for the checks to find.
    unsafe fn number(self, element: ElementType, is_on_device: bool) -> Number {
        unsafe fn read<T: Element>(pointer: Pointer) -> c64 {
            pointer.cast::<T>().read_unaligned().to_c64()
        }

        match element {
            _ if is_on_device || self.pointer.is_null() => {
                Number::At(DevicePtr::from_ptr(self.pointer), element)
            }
            ElementType::C32 => Number::Complex(read::<c32>(self.pointer)),
            ElementType::C64 => Number::Complex(read::<c64>(self.pointer)),
            ElementType::F16 => Number::Real(read::<f16>(self.pointer).re),
            ElementType::F64 => Number::Real(read::<f64>(self.pointer).re),
            ElementType::I32 => Number::Real(read::<i32>(self.pointer).re),
            _ => Number::Real(read::<f32>(self.pointer).re),
        }
    }
}

/// The types that a function's name gives its arrays and its scalars.
#[derive(Clone, Copy)]
pub struct Types(pub ElementType, pub ElementType);

/// The call, and where a reduction's result goes. `gemm_ex` has its types among its words.
pub unsafe fn read(
    function: Function,
    Types(element, mut scalar): Types,
    words: &[Word],
    has_device_pointers: bool,
) -> Outcome<(Call, Pointer)> {
    let (mut call, mut words) = (Call::new(function, element), words.iter().copied());
    let mut next = || words.next().unwrap_or(0.into());
    let is_extended = function.variant() == Variant::Extended;
    let (mut factors, mut datatypes) = ([None; 2], [Word::from(0); 6]);
    for &parameter in function.parameters() {
        let word = next();
        match parameter {
            Parameter::TransA => call.trans_a = word.operation()?,
            Parameter::TransB => call.trans_b = word.operation()?,
            Parameter::Uplo => call.uplo = word.choice(121, &[Triangle::Upper, Triangle::Lower])?,
            Parameter::Diag => call.diag = word.choice(131, &[Diagonal::Stored, Diagonal::Unit])?,
            Parameter::Hand => call.side = word.choice(141, &[Side::Left, Side::Right])?,
            Parameter::M => call.m = word.integer,
            Parameter::N => call.n = word.integer,
            Parameter::K => call.k = word.integer,
            Parameter::Alpha => factors[0] = Some(word),
            Parameter::Beta => factors[1] = Some(word),
            Parameter::Array(name) => {
                call[name].address = DevicePtr::from_ptr(word.pointer);
                if is_extended {
                    datatypes[name as usize] = next();
                }
                call[name].leading = next().integer;
                if function.batching == Batching::Strided {
                    call[name].stride = next().integer;
                }
            }
            Parameter::Kl | Parameter::Ku | Parameter::Rotation => {
                return Err(Status::NotImplemented);
            }
        }
    }
    if function.batching != Batching::Single {
        call.batch_count = next().integer;
    }

    let last = next();
    if is_extended {
        let [a, b, c, d] =
            [Name::A, Name::B, Name::C, Name::D].map(|name| datatypes[name as usize]);
        Status::InvalidValue
            .unless(c.integer == d.integer || call[Name::C].address != call[Name::D].address)?;
        (call.element, call.output, scalar) = (a.datatype()?, d.datatype()?, last.datatype()?);
        let is_all_half = [call.element, call.output, scalar] == [ElementType::F16; 3];
        let sums_fit = scalar == call.element.compute() || is_all_half;
        let are_paired = a.integer == b.integer && c.integer == d.integer;
        Status::NotImplemented
            .unless(are_paired && sums_fit && function.takes(call.element, call.output))?;
    }
    let [alpha, beta] =
        factors.map(|factor| factor.map(|word| word.number(scalar, has_device_pointers)));
    (call.alpha, call.beta) = (alpha.unwrap_or(call.alpha), beta.unwrap_or(call.beta));
    Ok((call, last.pointer))
}
