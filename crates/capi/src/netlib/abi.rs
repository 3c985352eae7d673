//! How arguments arrive from Fortran and from C, and the macro that exports a routine to both.

use std::ffi::{c_char, c_int};

use wavelane_blas::{c32, c64};

/// An argument that Fortran and C pass in different ways.
pub trait Abi {
    type Fortran;
    type C;

    unsafe fn from_fortran(value: Self::Fortran) -> Self;
    unsafe fn from_c(value: Self::C) -> Self;
}

/// A choice, as the letter that Fortran uses. C passes a number instead.
#[derive(Clone, Copy)]
pub struct Letter<const FIRST: c_int>(pub u8);

pub type Trans = Letter<111>;
pub type Uplo = Letter<121>;
pub type Diag = Letter<131>;
pub type Hand = Letter<141>;

impl<const FIRST: c_int> Abi for Letter<FIRST> {
    type Fortran = *const c_char;
    type C = c_int;

    unsafe fn from_fortran(letter: *const c_char) -> Self {
        Self(letter.cast::<u8>().read().to_ascii_uppercase())
    }

    unsafe fn from_c(number: c_int) -> Self {
        let letters: &[u8] = match FIRST {
            111 => b"NTC",
            121 => b"UL",
            131 => b"NU",
            _ => b"LR",
        };
        Self(letters.get(number.wrapping_sub(FIRST) as usize).copied().unwrap_or(0))
    }
}

macro_rules! passed {
    ($($type:ty: $c:ty, $from_c:expr;)*) => {$(
        impl Abi for $type {
            type Fortran = *const Self;
            type C = $c;

            unsafe fn from_fortran(value: *const Self) -> Self {
                value.read()
            }

            unsafe fn from_c(value: $c) -> Self {
                $from_c(value)
            }
        }
    )*};
}

passed! {
    i32: i32, i32::from;
    f32: f32, f32::from;
    f64: f64, f64::from;
    c32: *const c32, std::ptr::read;
    c64: *const c64, std::ptr::read;
}

/// Inputs are `*mut` too, so that one set of helpers serves all arrays.
impl<T> Abi for *mut T {
    type Fortran = Self;
    type C = Self;

    unsafe fn from_fortran(array: Self) -> Self {
        array
    }

    unsafe fn from_c(array: Self) -> Self {
        array
    }
}

/// An argument's value, and its place in the Fortran list, which error reports name.
#[derive(Clone, Copy)]
pub struct Arg<T>(pub T, pub c_int);

/// Exports one routine for several types, which its signature and body know as `T`, and whose real
/// parts they know as `R`. The body gets each argument as an [`Arg`].
///
/// A `matrix` routine takes a storage order in C. A `vector` routine does not. A `function` returns
/// a value, and also has a Fortran form that stores it.
macro_rules! export {
    ($kind:ident [$($name:literal $type:ty),+] $signature:tt $(-> $result:ty)?, |$call:ident| $body:expr) => {
        export!(@each $kind [$($name $type),+] $signature ($($result)?) $call $body);
    };
    (@each $kind:ident [$($name:literal $type:ty),+] $signature:tt $result:tt $call:ident $body:expr) => {
        $(export!(@one $kind $name $type, $signature $result $call $body);)+
    };
    (@one $kind:ident $name:literal $type:ty, ($($arg:ident: $abi:ty),*) ($($result:ty)?) $call:ident $body:expr) => {
        const _: () = {
            use $crate::netlib::abi::{Abi, Arg};
            use $crate::netlib::call::{Call, Outcome};

            #[allow(dead_code)]
            type T = $type;
            #[allow(dead_code)]
            type R = <T as wavelane_blas::Field>::Real;
            #[allow(unused_parens)]
            type Returned = ($($result)?);

            #[inline(always)]
            unsafe fn run($call: &Call, $($arg: $abi),*) -> Outcome<Returned> {
                let mut places = 1..;
                $(let $arg = Arg($arg, places.next().unwrap_or(0));)*
                $body
            }

            /// The routine a second time, so that a direct call has none of this in its way.
            #[inline(never)]
            unsafe fn with_handle(call: Call, $($arg: $abi),*) -> Returned {
                call.make(&|call| run(call, $($arg),*))
            }

            #[inline(always)]
            unsafe fn make(begin: impl Fn() -> Call, $($arg: $abi),*) -> Returned {
                if const { !<T as wavelane_blas::Element>::TYPE.is_complex() }
                    && let Some(result) = begin().directly(#[inline(always)] |call| run(call, $($arg),*))
                {
                    return result;
                }
                with_handle(begin(), $($arg),*)
            }

            #[unsafe(export_name = concat!($name, "_"))]
            unsafe extern "C" fn fortran($($arg: <$abi as Abi>::Fortran),*) -> Returned {
                make(|| Call::fortran($name), $(<$abi>::from_fortran($arg)),*)
            }

            export!(@$kind $name ($($arg: $abi),*));
        };
    };
    (@matrix $name:literal ($($arg:ident: $abi:ty),*)) => {
        #[unsafe(export_name = concat!("cblas_", $name))]
        unsafe extern "C" fn from_c(order: std::ffi::c_int, $($arg: <$abi as Abi>::C),*) {
            make(|| Call::c($name).ordered(order), $(<$abi>::from_c($arg)),*)
        }
    };
    (@vector $name:literal ($($arg:ident: $abi:ty),*)) => {
        #[unsafe(export_name = concat!("cblas_", $name))]
        unsafe extern "C" fn from_c($($arg: <$abi as Abi>::C),*) -> Returned {
            make(|| Call::c($name), $(<$abi>::from_c($arg)),*)
        }
    };
    (@storing $name:literal ($($arg:ident: $abi:ty),*)) => {
        #[unsafe(export_name = concat!($name, "sub_"))]
        unsafe extern "C" fn storing($($arg: <$abi as Abi>::Fortran,)* result: *mut Returned) {
            result.write(fortran($($arg),*));
        }
    };
    (@function $name:literal $signature:tt) => {
        export!(@storing $name $signature);
        export!(@vector $name $signature);
    };
    // C gets a complex result through a pointer.
    (@complex $name:literal ($($arg:ident: $abi:ty),*)) => {
        export!(@storing $name ($($arg: $abi),*));

        #[unsafe(export_name = concat!("cblas_", $name, "_sub"))]
        unsafe extern "C" fn from_c($($arg: <$abi as Abi>::C,)* result: *mut Returned) {
            result.write(make(|| Call::c($name), $(<$abi>::from_c($arg)),*));
        }
    };
    // C's indices start at zero.
    (@index $name:literal ($($arg:ident: $abi:ty),*)) => {
        export!(@storing $name ($($arg: $abi),*));

        #[unsafe(export_name = concat!("cblas_", $name))]
        unsafe extern "C" fn from_c($($arg: <$abi as Abi>::C),*) -> usize {
            (make(|| Call::c($name), $(<$abi>::from_c($arg)),*) as usize).saturating_sub(1)
        }
    };
}
pub(super) use export;
