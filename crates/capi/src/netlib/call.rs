//! One call: checking its arguments as BLAS does, and reporting what goes wrong.

use std::cell::Cell;
use std::ffi::c_int;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use wavelane_blas::classic::Operation;
use wavelane_blas::classic::host::Block;
use wavelane_blas::{
    Blas, Conjugate, Diagonal, Element, Error, Field, Matrices, Side, Stored, Triangle,
};

use super::abi::{Arg, Diag, Hand, Trans, Uplo};
use super::staging::{self, Host};
use super::{handles, xerbla};
use crate::program::complain;

const ROW_MAJOR: c_int = 101;
const COLUMN_MAJOR: c_int = 102;

pub enum Failure {
    /// The place of the first bad argument in the Fortran list. C's storage order is place zero.
    Argument(c_int),
    Library(Error),
    /// A [direct](Call::directly) call needs a handle after all, and has changed nothing.
    NotDirect,
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Library(error.into())
    }
}

pub type Outcome<T = ()> = Result<T, Failure>;

/// What an operation does to a routine's arguments.
pub trait Applied: Copy {
    /// The shape that is stored, for a matrix that has this shape after the operation.
    fn stored(self, shape: [usize; 2]) -> [usize; 2];

    fn half(self, triangle: Triangle) -> Triangle;

    fn of_real<T: Field>(self, a: &Host<T, 2>) -> Block<T>;

    fn apply<A: Conjugate<Output = A>>(self, a: A, transpose: fn(A) -> A) -> A;

    fn of<'a, T: Element>(self, a: impl Into<Matrices<'a, T>>) -> Matrices<'a, T> {
        self.apply(a.into(), Matrices::t)
    }

    fn of_stored<T: Element>(self, a: Stored<'_, T>) -> Stored<'_, T> {
        self.apply(a, Stored::t)
    }
}

impl Applied for Operation {
    #[inline(always)]
    fn stored(self, [rows, columns]: [usize; 2]) -> [usize; 2] {
        if self == Self::Plain { [rows, columns] } else { [columns, rows] }
    }

    #[inline(always)]
    fn half(self, triangle: Triangle) -> Triangle {
        if self == Self::Plain { triangle } else { triangle.t() }
    }

    #[inline(always)]
    fn of_real<T: Field>(self, a: &Host<T, 2>) -> Block<T> {
        if self == Self::Plain { a.block() } else { a.block().t() }
    }

    fn apply<A: Conjugate<Output = A>>(self, a: A, transpose: fn(A) -> A) -> A {
        match self {
            Self::Plain => a,
            Self::Transposed => transpose(a),
            Self::Adjoint => transpose(a).conj(),
        }
    }
}

/// A check that fails notes the argument and returns a harmless value, so that a routine can check
/// in any order and still report the first. [`blas`](Self::blas) then refuses to go on.
pub struct Call {
    name: &'static str,
    is_from_c: bool,
    is_direct: bool,
    pub is_row_major: bool,
    first_bad: Cell<Option<c_int>>,
    avoids_gpu: Cell<bool>,
}

impl Call {
    #[inline(always)]
    pub fn fortran(name: &'static str) -> Self {
        let (first_bad, avoids_gpu) = Default::default();
        Self {
            name,
            is_from_c: false,
            is_direct: false,
            is_row_major: false,
            first_bad,
            avoids_gpu,
        }
    }

    #[inline(always)]
    pub fn c(name: &'static str) -> Self {
        Self { is_from_c: true, ..Self::fortran(name) }
    }

    #[inline(always)]
    pub fn ordered(self, order: c_int) -> Self {
        self.require(order == ROW_MAJOR || order == COLUMN_MAJOR, 0);
        Self { is_row_major: order == ROW_MAJOR, ..self }
    }

    /// Runs the routine. BLAS has no status, so what a GPU cannot do the CPU does, and what the CPU
    /// cannot do stops the program.
    #[inline(never)]
    pub fn make<T: Default>(self, routine: &dyn Fn(&Self) -> Outcome<T>) -> T {
        loop {
            let copies = staging::copies_back();
            let Ok(outcome) = catch_unwind(AssertUnwindSafe(|| routine(&self))) else {
                self.stop("an internal error")
            };
            match outcome {
                Ok(result) => return result,
                Err(Failure::Argument(place)) => {
                    self.report_argument(place);
                    return T::default();
                }
                Err(Failure::Library(error)) => self.move_to_cpu(&error, copies),
                Err(Failure::NotDirect) => unreachable!("this call takes a handle"),
            }
        }
    }

    /// Runs the routine only if a kernel can do it at once. Inlined, this leaves of the routine
    /// just its checks and that kernel.
    #[inline(always)]
    pub fn directly<T>(self, routine: impl FnOnce(&Self) -> Outcome<T>) -> Option<T> {
        if !handles::is_plain() {
            return None;
        }
        match routine(&Self { is_direct: true, ..self }) {
            Ok(result) => Some(result),
            Err(failure) => {
                // It owns nothing, since no handle was used.
                std::mem::forget(failure);
                None
            }
        }
    }

    /// Whether to skip the handle: every argument has passed, and the work is real and small.
    #[inline(always)]
    pub fn is_direct<T: Element>(&self, is_small: bool) -> bool {
        !T::TYPE.is_complex() && self.is_direct && self.first_bad.get().is_none() && is_small
    }

    fn report_argument(&self, place: c_int) {
        if self.is_from_c {
            xerbla::report_to_c(self.name, place + 1)
        } else {
            xerbla::report_to_fortran(self.name, place)
        }
    }

    /// A call can start again only if the caller's arrays are as they were.
    fn move_to_cpu(&self, cause: &Error, copies_before: usize) {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        let was_on_gpu = !self.avoids_gpu.replace(true) && handles::gpu().is_some();
        if !was_on_gpu || staging::copies_back() != copies_before {
            self.stop(cause);
        }
        if !HAS_WARNED.swap(true, Ordering::Relaxed) {
            log::warn!(
                "{} and any other call that fails on the GPU run on the CPU: {cause}",
                self.name
            );
        }
    }

    fn stop(&self, cause: impl Display) -> ! {
        complain(format_args!("stopping the program, since {} failed: {cause}", self.name));
        std::process::abort()
    }

    /// The handle to compute with, once every argument has passed.
    #[inline(always)]
    pub fn blas(&self) -> Outcome<&'static Blas> {
        if self.is_direct {
            return Err(Failure::NotDirect);
        } else if let Some(place) = self.first_bad.get() {
            return Err(Failure::Argument(place));
        }
        Ok(handles::gpu().filter(|_| !self.avoids_gpu.get()).map_or_else(handles::cpu, Ok)?)
    }

    #[inline(always)]
    pub fn require(&self, holds: bool, place: c_int) {
        if !holds {
            self.first_bad
                .set(Some(self.first_bad.get().map_or(place, |earlier| earlier.min(place))));
        }
    }

    #[inline(always)]
    fn choose<T: Copy>(&self, letter: u8, place: c_int, choices: &[(u8, T)]) -> T {
        let chosen = choices.iter().find(|choice| choice.0 == letter);
        self.require(chosen.is_some(), place);
        chosen.unwrap_or(&choices[0]).1
    }

    #[inline(always)]
    pub fn op(&self, Arg(trans, place): Arg<Trans>) -> Operation {
        self.choose(
            trans.0,
            place,
            &[(b'N', Operation::Plain), (b'T', Operation::Transposed), (b'C', Operation::Adjoint)],
        )
    }

    #[inline(always)]
    pub fn triangle(&self, Arg(uplo, place): Arg<Uplo>) -> Triangle {
        self.choose(uplo.0, place, &[(b'U', Triangle::Upper), (b'L', Triangle::Lower)])
    }

    #[inline(always)]
    pub fn diagonal(&self, Arg(diag, place): Arg<Diag>) -> Diagonal {
        self.choose(diag.0, place, &[(b'N', Diagonal::Stored), (b'U', Diagonal::Unit)])
    }

    #[inline(always)]
    pub fn side(&self, Arg(side, place): Arg<Hand>) -> Side {
        self.choose(side.0, place, &[(b'L', Side::Left), (b'R', Side::Right)])
    }

    #[inline(always)]
    pub fn size(&self, Arg(size, place): Arg<i32>) -> usize {
        self.require(size >= 0, place);
        size.max(0) as usize
    }

    #[inline(always)]
    pub fn vector<T>(&self, x: Arg<*mut T>, len: usize, Arg(step, place): Arg<i32>) -> Host<T, 1> {
        self.require(step != 0, place);
        Host::vector(x.0, len, step)
    }

    #[inline(always)]
    pub fn matrix<T>(
        &self,
        a: Arg<*mut T>,
        [rows, columns]: [usize; 2],
        leading: Arg<i32>,
    ) -> Host<T, 2> {
        if !self.is_row_major {
            return self.columns(a, [rows, columns], leading);
        }
        let Host { start, layout } = self.columns(a, [columns, rows], leading);
        Host::matrix(start, [rows, columns], [layout.strides[1], 1])
    }

    /// A column-major array, whatever the call's order.
    #[inline(always)]
    pub fn columns<T>(
        &self,
        a: Arg<*mut T>,
        shape: [usize; 2],
        Arg(leading, place): Arg<i32>,
    ) -> Host<T, 2> {
        self.require(leading >= 1 && leading as usize >= shape[0], place);
        Host::matrix(a.0, shape, [1, leading as isize])
    }
}
