//! Systems in which some rows dwarf the others.

use wavelane_sparse::{
    Amg, BlockJacobi, Chebyshev, Field, Generator, HostCsr, Ic0, Ilu0, Jacobi, Method, Operator,
    Sparse, Status, Stopping, SymmetricGaussSeidel,
};

use crate::kit::{Trial, attainable, cpu, handles, in_every_type, multiply};
use crate::solvers::KRYLOV;

/// A Laplacian whose boundary values are imposed by penalties, which the rows take in turn.
pub struct Penalised<T> {
    pub host: HostCsr<T>,
    pub b: Vec<T>,
    exact: Vec<T>,
}

impl<T: Field> Penalised<T> {
    pub fn new(side: usize, penalties: &[f64], boundary_scale: f64) -> Self {
        let is_boundary = |i: usize| [i % side, i / side].iter().any(|at| at % (side - 1) == 0);
        let plain = Generator::Poisson2d(side as u32).generate::<f64>().unwrap();
        let triplets = plain.triplets().map(|(i, j, value)| {
            let is_penalty = i == j && is_boundary(i);
            (i, j, T::from_f64(if is_penalty { penalties[i % penalties.len()] } else { value }))
        });
        let host = HostCsr::from_triplets(plain.shape(), triplets).unwrap();
        let exact = (0..side * side).map(|i| {
            let value = 1.0 + (i as f64 * 0.37).sin() * (i % 5) as f64 / 5.0;
            T::from_f64(if is_boundary(i) { boundary_scale * value } else { value })
        });
        let exact: Vec<_> = exact.collect();
        Self { b: multiply(&host, &exact), host, exact }
    }

    pub fn error(&self, x: &[T]) -> f64 {
        let errors = x.iter().zip(&self.exact).map(|(&x, &exact)| (x - exact).to_c64().norm());
        errors.fold(0.0, f64::max)
    }

    #[track_caller]
    fn check(&self, sparse: &Sparse, method: Method, given: Option<&dyn Operator<T>>, name: &str) {
        let trial = Trial { sparse, host: &self.host, b: &self.b, stopping: attainable::<T>() };
        let ((report, x), device) = (trial.solve(method, given), sparse.stream().device());
        let (error, allowed) = (self.error(&x), if T::EPSILON < 1e-10 { 1e-5 } else { 3e-2 });
        assert!(
            report.converged() && error < allowed && report.iterations < 500,
            "{method} with {name} in {} on {device}, for {:?}: {report:?}, error {error}",
            T::TYPE,
            self.host.values()[0],
        );
    }
}

#[test]
fn every_method_and_preconditioner_solves_the_interior() {
    fn check<T: Field>() {
        let sparse = &cpu();
        for system @ Penalised { host, .. } in &[
            Penalised::<T>::new(16, &[1e30], 1.0),
            Penalised::new(16, &[1e30], 0.0),
            Penalised::new(16, &[1e6], 1.0),
            Penalised::new(16, &[1e25, 1e12], 1.0),
            // Most rows are on the boundary.
            Penalised::new(4, &[1e20], 1.0),
        ] {
            let all: [(&str, Box<dyn Operator<T>>); 7] = [
                ("jacobi", Box::new(Jacobi::new(sparse, host).unwrap())),
                ("block-jacobi", Box::new(BlockJacobi::new(sparse, host, 4).unwrap())),
                ("sgs", Box::new(SymmetricGaussSeidel::new(sparse, host).unwrap())),
                ("chebyshev", Box::new(Chebyshev::new(sparse, host, 3).unwrap())),
                ("ilu0", Box::new(Ilu0::new(sparse, host).unwrap())),
                ("ic0", Box::new(Ic0::new(sparse, host).unwrap())),
                ("amg", Box::new(Amg::new(sparse, host).unwrap())),
            ];
            for &method in KRYLOV {
                system.check(sparse, method, None, "none");
                all.iter()
                    .for_each(|(name, given)| system.check(sparse, method, Some(given), name));
            }
            system.check(sparse, Method::Refinement, Some(&all[6].1), "amg");
        }
    }
    in_every_type!(check());
}

#[test]
fn every_device_solves_the_interior() {
    fn check<T: Field>() {
        let system = Penalised::<T>::new(7, &[1e30], 1.0);
        for sparse in &handles::<T>() {
            let jacobi = Jacobi::new(sparse, &system.host).unwrap();
            for method in [Method::Cg, Method::Minres, Method::BiCgStab, Method::Gmres] {
                system.check(sparse, method, Some(&jacobi), "jacobi");
            }
            system.check(sparse, Method::Cg, None, "none");
        }
    }
    in_every_type!(check());
}

#[test]
fn a_solved_boundary_alone_is_not_convergence() {
    let (sparse, Penalised { host, b, .. }) = (&cpu(), &Penalised::<f64>::new(16, &[1e200], 1.0));
    let mut trial = Trial { sparse, host, b, stopping: Stopping::new() };
    let jacobi = Jacobi::new(sparse, host).unwrap();
    assert!(trial.iterations(Method::Cg, Some(&jacobi)) > 20);
    trial.stopping = trial.stopping.max_iterations(5);
    assert_eq!(trial.solve(Method::Cg, Some(&jacobi)).0.status, Status::IterationLimit);
}
