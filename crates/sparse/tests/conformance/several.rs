//! Several right-hand sides at once.

use wavelane_sparse::{
    Amg, Chebyshev, Error, Field, Format, HostCsr, Ic0, Jacobi, Method, Operator, Report, Solver,
    Sparse, Status, Stopping, c64,
};

use crate::formats::{converts, matrix};
use crate::kit::{
    apply, assert_close, attainable, cpu, drawn, handles, is_quick_gpu, model, multiply,
};
use crate::systems::floating;

/// The outputs start full of NaN.
fn apply_several<T: Field>(
    sparse: &Sparse,
    operator: &dyn Operator<T>,
    x: &[Vec<T>],
) -> Vec<Vec<T>> {
    let (stream, poison) = (sparse.stream(), vec![T::from_f64(f64::NAN); operator.shape()[0]]);
    let x = Vec::from_iter(x.iter().map(|vector| stream.upload(vector).unwrap()));
    let mut y = Vec::from_iter(x.iter().map(|_| stream.upload(&poison).unwrap()));
    let pairs = x.iter().zip(&mut y).map(|(x, y)| (x.as_slice(), y.as_slice_mut()));
    operator.apply_several(sparse, &mut Vec::from_iter(pairs)).unwrap();
    y.iter().map(|y| stream.download(y).unwrap()).collect()
}

#[test]
fn a_matrix_multiplies_several_vectors_in_every_format() {
    fn check<T: Field>() {
        let uneven = Vec::from_iter((0..40).map(|row| if row == 3 { 2100 } else { row % 5 }));
        let hosts =
            [model::<T>(17, 0.0, 0.5), matrix(&[70; 20], 90, false), matrix(&uneven, 2101, false)];
        for (sparse, host) in handles::<T>().iter().flat_map(|s| hosts.iter().map(move |h| (s, h)))
        {
            let vectors = Vec::from_iter((0..11).map(|seed| drawn::<T>(host.shape()[1], seed)));
            let (mut a, conjugate) =
                (sparse.upload(host).unwrap(), host.map(T::conjugate).unwrap());
            for &format in Format::STORED {
                if !converts(sparse, &mut a, format) {
                    continue;
                }
                for (x, y) in vectors.iter().zip(apply_several(sparse, &a.conj(), &vectors)) {
                    assert_close(&y, &multiply(&conjugate, x), 50.0);
                }
            }
        }
    }
    check::<f64>();
    check::<c64>();
}

#[test]
fn multigrid_and_chebyshev_take_several_vectors_as_they_take_one() {
    let host = model::<f64>(14, 0.0, 0.0);
    for sparse in handles::<f64>() {
        let (amg, chebyshev) =
            (Amg::new(&sparse, &host).unwrap(), Chebyshev::new(&sparse, &host, 2).unwrap());
        for (operator, count) in [(&amg as &dyn Operator<f64>, 3), (&chebyshev, 10)] {
            let vectors = Vec::from_iter((0..count).map(|seed| drawn(196, seed)));
            for (x, y) in vectors.iter().zip(apply_several(&sparse, operator, &vectors)) {
                assert_close(&y, &apply(&sparse, operator, x), 100.0);
            }
        }
    }
}

/// Solves for all together, and compares that with one after another.
fn solve_both_ways<A: Operator<f64>, M: Operator<f64>>(
    sparse: &Sparse,
    solver: &mut Solver<f64, A, M>,
    sides: &[Vec<f64>],
) -> Vec<Report> {
    let stream = sparse.stream();
    let b = Vec::from_iter(sides.iter().map(|side| stream.upload(side).unwrap()));
    let mut x = Vec::from_iter(b.iter().map(|b| stream.zeros(b.len()).unwrap()));
    let reports = solver.solve_several(&b, &mut x).unwrap();
    assert_eq!(reports.len(), sides.len());
    for ((b, x), together) in b.iter().zip(&x).zip(&reports) {
        let mut own = stream.zeros(b.len()).unwrap();
        let alone = solver.solve(b, &mut own).unwrap();
        let [x, own] = [x, &own].map(|vector| stream.download(vector).unwrap());
        // A GPU's batched product adds in another order.
        let slack = if stream.device().is_cpu() { 0 } else { 1 + alone.iterations / 8 };
        assert!(
            together.status == alone.status
                && together.iterations.abs_diff(alone.iterations) <= slack
        );
        assert_close(&x, &own, 1e10 * slack.min(1) as f64);
    }
    reports
}

/// Some that take many iterations, one that takes none, and one that cannot be solved.
fn sides(host: &HostCsr<f64>, count: u64) -> Vec<Vec<f64>> {
    let size = host.shape()[0];
    let mut sides = Vec::from_iter((0..count).map(|seed| drawn(size, seed)));
    sides[1].fill(0.0);
    sides[2][size / 2] = f64::NAN;
    sides[3] = multiply(host, &vec![1e-9; size]);
    sides
}

#[test]
fn each_right_hand_side_ends_as_it_would_alone() {
    for sparse in handles::<f64>() {
        let is_slow = !is_quick_gpu(&sparse) && !sparse.stream().device().is_cpu();
        let methods = if is_slow { &[Method::Cg] } else { crate::solvers::KRYLOV };
        let host = model::<f64>(if is_slow { 5 } else { 20 }, 1.0, 0.0);
        let (a, sides) =
            (sparse.upload(&host).unwrap(), sides(&host, if is_slow { 4 } else { 10 }));
        let (jacobi, ic0) = (Jacobi::new(&sparse, &a).unwrap(), Ic0::new(&sparse, &a).unwrap());
        for (&method, given) in
            methods.iter().flat_map(|m| [(m, &jacobi as &dyn Operator<f64>), (m, &ic0)])
        {
            let solver = Solver::new(&sparse, method, &a).unwrap().restart(7).unwrap();
            let mut solver = solver.preconditioner(given).unwrap().stopping(attainable::<f64>());
            for (index, report) in solve_both_ways(&sparse, &mut solver, &sides).iter().enumerate()
            {
                let expected = if index == 2 { Status::NonFinite } else { Status::Converged };
                assert_eq!(report.status, expected, "{method}");
            }
        }
    }
}

#[test]
fn several_right_hand_sides_share_a_null_space_and_their_checks() {
    let (sparse, host) = (cpu(), floating(8));
    let solver = Solver::new(&sparse, Method::Cg, sparse.upload(&host).unwrap()).unwrap();
    let mut solver = solver.null_space([vec![1.0; 64]]).unwrap();
    let sides = [drawn(64, 1), drawn(64, 2)];
    assert!(solve_both_ways(&sparse, &mut solver, &sides).iter().all(Report::converged));
    solver.set_stopping(Stopping::new().max_iterations(3));
    assert_eq!(solve_both_ways(&sparse, &mut solver, &sides)[1].status, Status::IterationLimit);

    let (b, mut x) = (sides.iter().map(Vec::as_slice), [vec![0.0; 64], vec![0.0; 63]]);
    let error = solver.solve_several(b.clone(), x.iter_mut().map(Vec::as_mut_slice));
    assert!(matches!(error, Err(Error::Shape { .. })) && x[0] == [0.0; 64]);
    let error = solver.solve_several(b, [x[0].as_mut_slice()]).unwrap_err();
    assert_eq!(error.to_string(), "invalid solutions: there are 1, for 2 right-hand sides");
}
