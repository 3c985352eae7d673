//! The checks that make a routine's operands safe to hand to the engine.

use wavelane_primitives::Factor;

use crate::array::{Array, Origin};
use crate::engine::accesses;
use crate::routine::{Invocation, Routine};
use crate::{Blas, Diagonal, Error, Result, Triangle};

/// A routine that is checking its operands.
#[derive(Clone, Copy)]
pub(crate) struct Check {
    routine: Routine,
    triangle: Triangle,
    diagonal: Diagonal,
}

/// An operand, and its name in messages.
pub(crate) type Named<'n, 'a> = (char, &'n Array<'a>);

#[derive(Clone, Copy)]
pub(crate) enum Size<'n, 'a> {
    Rows(Named<'n, 'a>),
    Columns(Named<'n, 'a>),
    Length(Named<'n, 'a>),
    Members(Named<'n, 'a>),
}

impl Size<'_, '_> {
    fn measured(self) -> (&'static str, char, usize) {
        match self {
            Self::Rows((name, array)) => ("row count", name, array.rows()),
            Self::Columns((name, array)) => ("column count", name, array.columns()),
            Self::Length((name, array)) => ("length", name, array.rows()),
            Self::Members((name, array)) => ("batch", name, array.members),
        }
    }
}

impl Blas {
    /// Checks the devices and the batches. The last operand is the output, or sets the batch.
    pub(crate) fn begin(&self, call: &Invocation<'_>, operands: &[Named<'_, '_>]) -> Result<Check> {
        let Invocation { routine, triangle, diagonal, factors, .. } = *call;
        let check = Check { routine, triangle, diagonal };
        for access in factors.iter().filter_map(Factor::access) {
            self.stream().check_operands(&[access])?;
        }
        for &operand @ (_, array) in operands {
            match array.origin {
                Origin::Spaced { first, .. } => self.stream().check_operands(&[first])?,
                Origin::Listed { .. } => self.stream().check_operands(&accesses(&[array], &[]))?,
            }
            if array.members != 1 || matches!(array.origin, Origin::Listed { .. }) {
                check.equal(&[[
                    Size::Members(operand),
                    Size::Members(operands[operands.len() - 1]),
                ]])?;
            }
        }
        Ok(check)
    }
}

impl Check {
    pub fn equal(self, pairs: &[[Size<'_, '_>; 2]]) -> Result<Self> {
        for pair in pairs {
            let [first, second] = pair.map(Size::measured);
            if first.2 != second.2 {
                let describe = |(size, name, _)| format!("the {size} of {name}");
                return Err(Error::Shape {
                    routine: self.routine.name(),
                    first: describe(first),
                    first_size: first.2,
                    second: describe(second),
                    second_size: second.2,
                });
            }
        }
        Ok(self)
    }

    /// One triangle of a square matrix, which must be the one that its storage holds.
    pub fn half<'a>(self, operand @ (name, array): Named<'_, 'a>) -> Result<Array<'a>> {
        let triangle = self.triangle;
        self.equal(&[[Size::Rows(operand), Size::Columns(operand)]])?;
        let (wanted, other) = if triangle == Triangle::Lower {
            (array.form.below, array.form.above)
        } else {
            (array.form.above, array.form.below)
        };
        if wanted == 0 && other > 0 {
            let reason = format!(
                "{}: {triangle:?} was asked for, but {name} stores only the other",
                self.routine.name()
            );
            return Err(Error::Invalid { field: "triangle", reason });
        }
        Ok(array.mirrored(triangle, self.routine.symmetry()))
    }

    pub fn triangular<'a>(self, operand: Named<'_, 'a>) -> Result<Array<'a>> {
        let mut array = self.half(operand)?;
        array.form.has_unit_diagonal = (self.diagonal == Diagonal::Unit).into();
        Ok(array)
    }
}
