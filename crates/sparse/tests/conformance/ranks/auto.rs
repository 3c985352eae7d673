//! Automatic solves, null spaces and new values.

use wavelane_sparse::distributed::{DistributedMatrix, DistributedVector, Ranks};
use wavelane_sparse::{AutoOptions, AutoSolver, HostCsr, Method, Status, reference};

use super::{on_ranks, own, share_of, solve, uneven};
use crate::kit::{cpu, drawn, model, multiply};
use crate::systems::{diffusion, floating};

/// With `defect` added to a b that has a solution. Returns the status, and the iterations.
fn outcome(
    ranks: &Ranks,
    host: &HostCsr<f64>,
    defect: f64,
    has_null_space: bool,
) -> (Status, usize) {
    let (sparse, rows) = (cpu(), uneven(ranks, host.shape()[0]));
    let (share, b) = (share_of(&rows, host), multiply(host, &drawn(host.shape()[0], 1)));
    let (a, mut options) =
        (DistributedMatrix::new(&sparse, &share).unwrap(), AutoOptions::default());
    options.null_space.extend(has_null_space.then(|| vec![1.0; rows.own_len()]));
    let mut solver = AutoSolver::across_ranks(&sparse, &a, &share, options).unwrap();
    let own_b = Vec::from_iter(own(&rows, &b).iter().map(|b| b + defect));
    let mut x = DistributedVector::zeros(&sparse, &rows).unwrap();
    let report =
        solver.solve(&DistributedVector::new(&sparse, &rows, &own_b).unwrap(), &mut x).unwrap();
    if let Some(x) = x.gather(&sparse).unwrap().filter(|_| report.converged()) {
        assert!(reference::relative_residual(host, &x, &b) < 1.1e-8);
    }
    (report.status, report.iterations)
}

#[test]
fn all_ranks_choose_alike() {
    on_ranks(&[4], |ranks| {
        let (status, iterations) =
            outcome(ranks, &diffusion(30, |axis, _| [1e-3, 1.0][axis]), 0.0, false);
        assert!(status == Status::Converged && iterations <= 25, "{iterations}");
        assert_eq!(outcome(ranks, &floating(15), 1e-3, true).0, Status::Converged);
        assert_eq!(outcome(ranks, &floating(6), 1e-3, false).0, Status::Singular);
        #[cfg(feature = "direct")]
        {
            let host = crate::systems::scrambled(&crate::systems::convection(12));
            assert_eq!(outcome(ranks, &host, 0.0, false), (Status::Converged, 1));
        }
    });
}

#[test]
fn a_distributed_matrix_takes_new_values() {
    on_ranks(&[2], |ranks| {
        let (sparse, rows, b) = (cpu(), uneven(ranks, 36), drawn(36, 1));
        let mut share = share_of(&rows, &model::<f64>(6, 0.0, 0.0));
        let mut a = DistributedMatrix::new(&sparse, &share).unwrap();
        for (shift, is_cloned) in [(1.0, false), (2.0, true)] {
            let (host, _clone) = (model(6, shift, 0.1 * shift), is_cloned.then(|| a.clone()));
            share = share.map(|_| 0.0).unwrap();
            for (row, column, value) in host.triplets() {
                let is_own = rows.own().contains(&(row as u64));
                assert_eq!(share.add_at(row as u64, column as u64, value).is_ok(), is_own);
            }
            a.write_values(&sparse, &share).unwrap();
            let x = solve(&sparse, (&a, &b), Method::Gmres, None).unwrap().1;
            assert!(x.is_none_or(|x| reference::relative_residual(&host, &x, &b) < 1.1e-8));
        }
        let other = share_of(&rows, &crate::kit::diagonal(&[1.0; 36]));
        assert!(
            a.write_values(&sparse, &other).unwrap_err().to_string().contains("another pattern")
        );
    });
}
