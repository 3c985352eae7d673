//! What to try on a matrix, in which order, and why.

use super::PreconditionerKind as Kind;
use super::survey::{Signs, Survey};
use crate::Method::{self, Cg, Gmres, Idr, Minres};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Effort {
    /// A complete factorisation is refused unless it takes few operations.
    Cheap,
    Usual,
    /// ILUT keeps much more.
    Full,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Rung {
    pub method: Method,
    pub kind: Kind,
    pub effort: Effort,
    /// The iterations in which it must gain a digit.
    pub patience: Option<usize>,
    /// It is only for a preconditioner that has stalled before, and so may just be slow.
    pub is_retry: bool,
    pub reason: &'static str,
}

/// An exact inverse gains digits at once, or never.
const DIRECT_PATIENCE: usize = 10;
/// A GPU does hundreds of plain iterations in the time that copying a matrix and a set-up take.
const GPU_PATIENCE: usize = 400;
const LAST_PATIENCE: usize = 1000;
/// So small a matrix is soon factorised, and not worth many iterations.
const FEW_ENTRIES: f64 = 2.5e5;

const fn rung(method: Method, kind: Kind, patience: usize, reason: &'static str) -> Rung {
    Rung { method, kind, effort: Effort::Usual, patience: Some(patience), is_retry: false, reason }
}

const fn retry(method: Method, kind: Kind) -> Rung {
    Rung {
        is_retry: true,
        ..rung(method, kind, 500, "it was slow, but all that is left costs more")
    }
}

const CHEAP_DIRECT: Rung = Rung {
    effort: Effort::Cheap,
    ..rung(
        Gmres,
        Kind::Direct,
        DIRECT_PATIENCE,
        "a complete factorisation suits any matrix, and may be cheap",
    )
};

const FACTORISATIONS: [Rung; 3] = [
    rung(Gmres, Kind::Ilut, 60, "a threshold factorisation needs no structure"),
    Rung {
        effort: Effort::Full,
        ..rung(Idr, Kind::Ilut, 100, "a fuller factorisation may hold what the first dropped")
    },
    rung(
        Gmres,
        Kind::Direct,
        DIRECT_PATIENCE,
        "nothing cheaper than a complete factorisation has served",
    ),
];

/// What the caller has fixed, and where it runs.
#[derive(Clone, Copy)]
pub(super) struct Wishes {
    pub method: Option<Method>,
    pub kind: Option<Kind>,
    /// A block size or a near-null space was given, which only multigrid can use.
    pub expects_multigrid: bool,
    pub is_on_gpu: bool,
}

/// The one rung of a solve that has nothing to choose.
pub(super) fn given(method: Method, kind: Kind) -> Rung {
    let patience = (kind == Kind::Direct).then_some(DIRECT_PATIENCE);
    Rung { patience, ..rung(method, kind, 0, "both were asked for") }
}

pub(super) fn ladder(survey: Survey, wishes: Wishes) -> Vec<Rung> {
    if let Some(kind) = wishes.kind {
        return methods_for(survey, kind);
    }
    let mut rungs = if survey.is_finite { by_structure(survey, wishes) } else { Vec::new() };
    let last = if survey.is_hermitian { Minres } else { Idr };
    rungs.push(rung(
        last,
        Kind::None,
        LAST_PATIENCE,
        "it needs no set-up, and the matrix need not be regular",
    ));
    if let Some(method) = wishes.method {
        rungs.retain(|rung| {
            !method.needs_hermitian() || !matches!(rung.kind, Kind::Ilu0 | Kind::Ilut)
        });
        rungs.iter_mut().for_each(|rung| rung.method = method);
    }
    rungs
}

fn by_structure(survey: Survey, wishes: Wishes) -> Vec<Rung> {
    let may_be_definite = survey.is_hermitian && survey.diagonal == Signs::Alike;
    let has_diagonal = matches!(survey.diagonal, Signs::Alike | Signs::Mixed);
    let (mut rungs, method) = (Vec::new(), if may_be_definite { Cg } else { Idr });
    if survey.is_dominant {
        rungs.push(rung(method, Kind::Jacobi, 30, "the diagonal dominates every row"));
    } else if wishes.is_on_gpu && survey.diagonal == Signs::Alike && !wishes.expects_multigrid {
        rungs.push(rung(
            method,
            Kind::Jacobi,
            GPU_PATIENCE,
            "a GPU does many plain iterations in the time of a stronger set-up",
        ));
    }
    if may_be_definite {
        let reason = "the matrix is Hermitian, and its diagonal has one sign";
        let patience = if survey.entries < FEW_ENTRIES { 20 } else { 100 };
        rungs.extend([rung(Cg, Kind::Amg, patience, reason), CHEAP_DIRECT, retry(Cg, Kind::Amg)]);
    } else if survey.is_hermitian && survey.diagonal == Signs::PositiveAndZero {
        let reason = "the matrix is Hermitian, and a part of its diagonal is zero";
        rungs.extend([
            rung(Minres, Kind::SaddlePoint, 50, reason),
            CHEAP_DIRECT,
            retry(Minres, Kind::SaddlePoint),
        ]);
    } else {
        rungs.extend(has_diagonal.then_some(rung(
            Gmres,
            Kind::Ilu0,
            20,
            "the matrix is not Hermitian definite, but has a diagonal",
        )));
        rungs.push(CHEAP_DIRECT);
        if survey.diagonal == Signs::Alike {
            rungs.push(rung(
                Gmres,
                Kind::Amg,
                20,
                "the diagonal has one sign, so the matrix may be nearly definite",
            ));
        }
        rungs.push(retry(Idr, Kind::Ilu0));
    }
    rungs.extend(FACTORISATIONS);
    rungs
}

fn methods_for(survey: Survey, kind: Kind) -> Vec<Rung> {
    if kind == Kind::Direct {
        return vec![rung(
            Gmres,
            kind,
            DIRECT_PATIENCE,
            "it refines an exact inverse of any matrix",
        )];
    }
    let symmetric = match kind {
        _ if !survey.is_hermitian => None,
        Kind::Ilut => None,
        Kind::SaddlePoint => {
            Some(rung(Minres, kind, LAST_PATIENCE, "the matrix is a Hermitian saddle point"))
        }
        _ if survey.diagonal == Signs::Alike => Some(rung(
            Cg,
            kind,
            LAST_PATIENCE,
            "the matrix is Hermitian, and its diagonal has one sign",
        )),
        Kind::None => {
            Some(rung(Minres, kind, LAST_PATIENCE, "the matrix is Hermitian, but not definite"))
        }
        _ => None,
    };
    let general = [
        rung(Gmres, kind, 100, "it suits any matrix"),
        rung(Idr, kind, LAST_PATIENCE, "it suits any matrix, and loses nothing to restarts"),
    ];
    symmetric.into_iter().chain(general).collect()
}
