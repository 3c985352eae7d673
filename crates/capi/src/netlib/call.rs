//! One call: checking its arguments as BLAS does, and reporting what goes wrong.

use std::cell::Cell;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use wavelane_blas::classic::Operation;
use wavelane_blas::hal::DeviceRequest;
use wavelane_blas::kcache::Cache;
use wavelane_blas::{
    Blas, Conjugate, Device, Diagonal, Element, Error, Layout, Matrices, Options, Side, Stored,
    Triangle,
};

use super::abi::{Arg, Diag, Hand, Trans, Uplo};
use super::staging::Host;
use super::xerbla;
use crate::program::{complain, show_warnings};

const ROW_MAJOR: c_int = 101;
const COLUMN_MAJOR: c_int = 102;

pub enum Failure {
    /// The place of the first bad argument in the Fortran list. C's storage order is place zero.
    Argument(c_int),
    Library(Error),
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

    fn apply<A: Conjugate<Output = A>>(self, a: A, transpose: fn(A) -> A) -> A;

    fn of<'a, T: Element>(self, a: impl Into<Matrices<'a, T>>) -> Matrices<'a, T> {
        self.apply(a.into(), Matrices::t)
    }

    fn of_stored<T: Element>(self, a: Stored<'_, T>) -> Stored<'_, T> {
        self.apply(a, Stored::t)
    }
}

impl Applied for Operation {
    fn stored(self, [rows, columns]: [usize; 2]) -> [usize; 2] {
        if self == Self::Plain { [rows, columns] } else { [columns, rows] }
    }

    fn half(self, triangle: Triangle) -> Triangle {
        if self == Self::Plain { triangle } else { triangle.t() }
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
    pub is_row_major: bool,
    first_bad: Cell<Option<c_int>>,
}

impl Call {
    pub fn fortran(name: &'static str) -> Self {
        Self { name, is_from_c: false, is_row_major: false, first_bad: Cell::new(None) }
    }

    pub fn c(name: &'static str) -> Self {
        Self { is_from_c: true, ..Self::fortran(name) }
    }

    pub fn ordered(self, order: c_int) -> Self {
        self.require(order == ROW_MAJOR || order == COLUMN_MAJOR, 0);
        Self { is_row_major: order == ROW_MAJOR, ..self }
    }

    /// Runs the routine. BLAS has no status to return, so a failure goes to standard error.
    pub fn make<T: Default>(self, routine: impl FnOnce(&Self) -> Outcome<T>) -> T {
        match catch_unwind(AssertUnwindSafe(|| routine(&self))) {
            Ok(Ok(result)) => return result,
            Ok(Err(Failure::Argument(place))) if self.is_from_c => {
                xerbla::report_to_c(self.name, place + 1)
            }
            Ok(Err(Failure::Argument(place))) => xerbla::report_to_fortran(self.name, place),
            Ok(Err(Failure::Library(error))) => {
                complain(format_args!("{} failed: {error}", self.name))
            }
            Err(_) => complain(format_args!("{} failed with an internal error", self.name)),
        }
        T::default()
    }

    /// The process's handle, once every argument has passed.
    pub fn blas(&self) -> Outcome<&'static Blas> {
        static BLAS: OnceLock<Result<Blas, Error>> = OnceLock::new();
        if let Some(place) = self.first_bad.get() {
            return Err(Failure::Argument(place));
        }
        Ok(BLAS.get_or_init(open).as_ref().map_err(Clone::clone)?)
    }

    pub fn require(&self, holds: bool, place: c_int) {
        if !holds {
            self.first_bad
                .set(Some(self.first_bad.get().map_or(place, |earlier| earlier.min(place))));
        }
    }

    fn choose<T: Copy>(&self, letter: u8, place: c_int, choices: &[(u8, T)]) -> T {
        let chosen = choices.iter().find(|choice| choice.0 == letter);
        self.require(chosen.is_some(), place);
        chosen.unwrap_or(&choices[0]).1
    }

    pub fn op(&self, Arg(trans, place): Arg<Trans>) -> Operation {
        self.choose(
            trans.0,
            place,
            &[(b'N', Operation::Plain), (b'T', Operation::Transposed), (b'C', Operation::Adjoint)],
        )
    }

    pub fn triangle(&self, Arg(uplo, place): Arg<Uplo>) -> Triangle {
        self.choose(uplo.0, place, &[(b'U', Triangle::Upper), (b'L', Triangle::Lower)])
    }

    pub fn diagonal(&self, Arg(diag, place): Arg<Diag>) -> Diagonal {
        self.choose(diag.0, place, &[(b'N', Diagonal::Stored), (b'U', Diagonal::Unit)])
    }

    pub fn side(&self, Arg(side, place): Arg<Hand>) -> Side {
        self.choose(side.0, place, &[(b'L', Side::Left), (b'R', Side::Right)])
    }

    pub fn size(&self, Arg(size, place): Arg<i32>) -> usize {
        self.require(size >= 0, place);
        size.max(0) as usize
    }

    pub fn vector<T>(&self, x: Arg<*mut T>, len: usize, Arg(step, place): Arg<i32>) -> Host<T, 1> {
        self.require(step != 0, place);
        Host::vector(x.0, len, step)
    }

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
        Host { start, layout: Layout::strided([rows, columns], [layout.strides[1], 1]) }
    }

    /// A column-major array, whatever the call's order.
    pub fn columns<T>(
        &self,
        a: Arg<*mut T>,
        shape: [usize; 2],
        Arg(leading, place): Arg<i32>,
    ) -> Host<T, 2> {
        self.require(leading >= 1 && leading as usize >= shape[0], place);
        Host { start: a.0, layout: Layout::strided(shape, [1, leading as isize]) }
    }
}

fn open() -> Result<Blas, Error> {
    show_warnings();
    // Copies would cost a program that asked for nothing more than a GPU gains it.
    let device = match DeviceRequest::from_env()? {
        DeviceRequest::Auto => Device::cpu(),
        named => Device::open(named)?,
    };
    let options = if device.is_cpu() {
        Options::new().cache(Cache::builder().build())
    } else {
        Options::new()
    };
    Blas::with_options(&device.stream()?, options)
}
