//! Looking for NaN, infinities and subnormal numbers in what a routine reads and writes.

use std::fmt;
use std::io::Write;

use crate::array::Array;
use crate::classic::{Batching, Function, Name, Variant};
use crate::routine::{Invocation, Routine};
use crate::{Blas, Diagonal, Error, Result, Triangle, settings};

/// What a [`NumericsCheck`] looks for, from worst to least.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum NumericsFault {
    /// Not a number.
    Nan,
    /// Either infinity.
    Infinity,
    /// A number too small for full precision.
    Subnormal,
}

impl fmt::Display for NumericsFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["NaN", "an infinity", "a subnormal number"][*self as usize])
    }
}

/// A search of the array elements that each routine reads and writes, for debugging.
///
/// It makes every call wait for the device, and is left out of a graph that is being captured.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct NumericsCheck {
    prints_all: bool,
    prints_faults: bool,
    fails: bool,
    finds_subnormals: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Moment {
    Before,
    After,
}

impl NumericsCheck {
    /// No check, until one of the reactions below is chosen.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a routine return [`Error::Numerics`]. One with a bad input computes nothing.
    pub fn fail(self) -> Self {
        Self { fails: true, ..self }
    }

    /// Writes each finding to standard error.
    pub fn print_faults(self) -> Self {
        Self { prints_faults: true, ..self }
    }

    /// Writes a line to standard error for every array, even a clean one.
    pub fn print_all(self) -> Self {
        Self { prints_all: true, ..self }
    }

    /// Counts subnormal numbers as faults too.
    pub fn find_subnormals(self) -> Self {
        Self { finds_subnormals: true, ..self }
    }

    pub(super) fn from_env() -> Result<Self> {
        let setting = settings::number(&["WAVELANE_CHECK_NUMERICS", "ROCBLAS_CHECK_NUMERICS"])?;
        let [prints_all, prints_faults, fails, allows_subnormals] =
            [1, 2, 4, 8].map(|bit| setting.is_some_and(|(_, bits)| bits & bit != 0));
        Ok(Self { prints_all, prints_faults, fails, finds_subnormals: !allows_subnormals })
    }

    pub(super) fn only_reporting(self) -> Self {
        Self { prints_faults: self.prints_faults || self.fails, fails: false, ..self }
    }

    pub(super) fn is_on(self) -> bool {
        self.prints_all || self.prints_faults || self.fails
    }

    pub(super) fn check_inputs(self, blas: &Blas, call: &Invocation<'_>) -> Result<()> {
        self.check(blas, call, Moment::Before)
    }

    pub(super) fn check_outputs(self, blas: &Blas, call: &Invocation<'_>) -> Result<()> {
        self.check(blas, call, Moment::After)
    }

    fn check(self, blas: &Blas, call: &Invocation<'_>, moment: Moment) -> Result<()> {
        if !self.is_on() || blas.stream().is_capturing() {
            return Ok(());
        }
        let names = Function::new(call.routine, Variant::Plain, Batching::Single)
            .arrays()
            .map(Name::letter);
        for (index, name) in names.take(call.operands.len()).enumerate() {
            if !is_touched(call, index, moment) {
                continue;
            }
            let found = blas.scan(touched_part(call, index))?;
            let fault =
                found.filter(|&fault| self.finds_subnormals || fault != NumericsFault::Subnormal);
            let routine = call.routine.name();
            let operand =
                format!("the {} {name}", if moment == Moment::Before { "input" } else { "output" });
            let Some(fault) = fault else {
                if self.prints_all {
                    let _ = writeln!(std::io::stderr(), "wavelane: {routine}: {operand} is clean");
                }
                continue;
            };
            let error = Error::Numerics { routine, operand, fault };
            if self.prints_all || self.prints_faults {
                let _ = writeln!(std::io::stderr(), "wavelane: {error}");
            }
            if self.fails {
                return Err(error);
            }
        }
        Ok(())
    }
}

/// A factor on the device may be zero, so what it scales is not known to be read.
fn is_touched(call: &Invocation<'_>, index: usize, moment: Moment) -> bool {
    let (routine, [alpha, beta]) = (call.routine, call.alpha_beta());
    let is_output = index + 1 == call.operands.len() && !routine.is_reduction();
    match moment {
        _ if routine.writes_both() => true,
        _ if routine == Routine::Rotg => index < 2 || moment == Moment::After,
        // A modified rotation leaves its implied numbers unwritten.
        _ if routine == Routine::Rotmg => !is_output,
        Moment::After => is_output,
        Moment::Before if routine == Routine::Geam && index == 1 => !beta.is(0.0),
        Moment::Before if !is_output => !alpha.is(0.0),
        Moment::Before if routine.is_triangular() && alpha.is(0.0) => false,
        Moment::Before => !routine.replaces_output() && beta.value().is_some() && !beta.is(0.0),
    }
}

fn touched_part<'a>(call: &Invocation<'a>, index: usize) -> Array<'a> {
    let (routine, array) = (call.routine, call.operands[index]);
    let is_half = if index == 0 {
        routine.reads_half() || routine.is_triangular()
    } else {
        routine.writes_half() && index + 1 == call.operands.len()
    };
    let mut part = if is_half { array.triangle(call.triangle) } else { array };
    if is_half && call.diagonal == Diagonal::Unit {
        *(if call.triangle == Triangle::Lower {
            &mut part.form.above
        } else {
            &mut part.form.below
        }) = -1;
    }
    part
}
