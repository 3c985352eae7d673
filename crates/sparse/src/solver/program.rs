//! A method as lists of actions on numbered vectors.

use wavelane_hal::{Field, c64};
use wavelane_kcache::{apply, mirrored};

use super::pass::Pass;
use super::state::State;
use super::{
    Method, bicgstab, bicgstabl, cg, cr, gmres, idr, minres, qmrcgstab, restart,
    single_reduction_cg,
};
use crate::kernels::Family;

/// A vector of the stepper. Each method numbers its own after the three that all have.
pub(super) type Vector = usize;
/// The correction to x that a run finds. It starts as zero.
pub(super) const D: Vector = 0;
/// The residual.
pub(super) const R: Vector = 1;
/// The operator's output.
pub(super) const Q: Vector = 2;

/// Mirrors `Preconditioning` in step.h.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(super) enum Preconditioning {
    None,
    /// Applied inside the steps.
    Diagonal,
    /// Applied between them.
    General,
}

/// All that an stepper's memory and program depend on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct MethodSettings {
    pub method: Method,
    /// GMRES's restart, IDR's s or BiCGStab's l.
    pub depth: usize,
    pub length: usize,
    pub preconditioning: Preconditioning,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Action {
    Step(Step),
    /// From the first vector into the second.
    Operator(Vector, Vector),
    Preconditioner(Vector, Vector),
}

#[derive(Debug, Default)]
pub(super) struct Program {
    pub vectors: usize,
    /// The scalars that do not fit in the state.
    pub table: usize,
    /// The most iterations in one run.
    pub cycle: Option<usize>,
    pub start: Vec<Action>,
    pub iteration: Vec<Action>,
    /// Completes D. These steps run although the state has halted.
    pub finish: Vec<Action>,
}

impl Program {
    /// Of any one step.
    pub fn most_sums(&self, settings: &MethodSettings) -> usize {
        let sums = self.start.iter().chain(&self.iteration).map(|action| match action {
            Action::Step(step) if let Parts::PassAndRule(sums) = step.parts(settings) => sums,
            _ => 0,
        });
        sums.max().unwrap_or(0)
    }
}

impl MethodSettings {
    pub fn program(&self) -> Program {
        match self.method {
            Method::Cg | Method::FlexibleCg => cg::program(self),
            Method::SingleReductionCg => single_reduction_cg::program(self),
            Method::Minres => minres::program(self),
            Method::BiCgStab => bicgstab::program(self),
            Method::BiCgStabL => bicgstabl::program(self),
            Method::QmrCgStab => qmrcgstab::program(self),
            Method::Cr => cr::program(self),
            Method::Idr => idr::program(self),
            Method::Gmres | Method::LeftGmres | Method::FlexibleGmres => gmres::program(self),
            Method::Refinement => Program { vectors: Q + 1, ..Program::default() },
        }
    }

    pub fn is_preconditioned(&self) -> bool {
        self.preconditioning != Preconditioning::None
    }

    /// The action that preconditions `from`, if one is needed, and where the result then is.
    pub fn precondition(&self, from: Vector, into: Vector) -> (Option<Action>, Vector) {
        match self.preconditioning {
            Preconditioning::General => (Some(Action::Preconditioner(from, into)), into),
            Preconditioning::None | Preconditioning::Diagonal => (None, from),
        }
    }
}

/// Lists actions, steps and optional ones in order.
macro_rules! actions {
    ($($action:expr),* $(,)?) => {
        [$(Option::<Action>::from($action)),*].into_iter().flatten().collect()
    };
}
pub(super) use actions;

/// What a rule works on, after its step's pass.
pub(super) struct Scalars<'a> {
    pub settings: &'a MethodSettings,
    pub state: &'a mut State,
    pub sums: &'a [c64],
    pub table: &'a mut [c64],
}

macro_rules! steps {
    ($($family:ident: $module:ident),*) => {
        /// A pass over the vectors, and a rule that turns its sums into new scalars.
        #[derive(Debug, Clone, Copy)]
        pub(super) enum Step {
            $($family($module::Step)),*
        }

        $(impl From<$module::Step> for Option<Action> {
            fn from(step: $module::Step) -> Self {
                Some(Action::Step(Step::$family(step)))
            }
        })*

        impl Step {
            /// The kernel, and the step's number there.
            pub fn code(self) -> (Family, u32) {
                match self {
                    $(Self::$family(step) => (Family::$family, step as u32)),*
                }
            }

            pub fn parts(self, settings: &MethodSettings) -> Parts {
                match self {
                    $(Self::$family(step) => step.parts(settings)),*
                }
            }

            pub fn pass<T: Field>(self, pass: Pass<'_, T>) {
                match self {
                    $(Self::$family(step) => step.pass(pass)),*
                }
            }

            pub fn rule(self, scalars: Scalars<'_>) {
                match self {
                    $(Self::$family(step) => step.rule(scalars)),*
                }
            }
        }
    };
}

steps!(
    Restart: restart,
    Cg: cg,
    SingleReductionCg: single_reduction_cg,
    Minres: minres,
    BiCgStab: bicgstab,
    BiCgStabL: bicgstabl,
    QmrCgStab: qmrcgstab,
    Cr: cr,
    Idr: idr,
    Gmres: gmres
);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Parts {
    Pass,
    /// The pass has at most this many sums.
    PassAndRule(usize),
    Rule,
}
