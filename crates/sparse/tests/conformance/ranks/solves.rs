//! Answers, iterations and traffic.

use testkit::Simulator;
use wavelane_sparse::distributed::{
    DistributedMatrix, DistributedVector, Partition, Ranks, Schwarz,
};
use wavelane_sparse::hal::{DeviceId, DeviceRequest};
use wavelane_sparse::{
    Amg, AmgOptions, Field, Generator, HostCsr, Ic0, Jacobi, Method, Operator, Solver, Sparse,
    Stopping, c64, market, reference,
};

use super::{on_ranks, own, share_of, solve, uneven};
use crate::kit::{Trial, cpu, drawn, handle, model, multiply};
use crate::multigrid;
use crate::penalty::Penalised;
use crate::solvers::KRYLOV;

/// Checks a solve against the reference, and returns its iterations.
#[track_caller]
fn iterations<T: Field>(
    sparse: &Sparse,
    (host, a, b): (&HostCsr<T>, &DistributedMatrix<T>, &[T]),
    method: Method,
    preconditioner: Option<&dyn Operator<T>>,
) -> usize {
    let (report, x) = solve(sparse, (a, b), method, preconditioner).unwrap();
    assert!(report.converged(), "{method}: {report:?}");
    let residuals = a.partition().ranks().all_gather(report.residual).unwrap();
    assert!(residuals.iter().all(|&residual| residual == report.residual));
    if let Some(x) = x {
        let residual = reference::relative_residual(host, &x, b);
        assert!(residual < 1.01e-8, "{method}: {residual}");
    }
    report.iterations
}

fn serial<T: Field>(
    host: &HostCsr<T>,
    b: &[T],
    method: Method,
    given: Option<&dyn Operator<T>>,
) -> usize {
    Trial { sparse: &cpu(), host, b, stopping: Stopping::new() }.iterations(method, given)
}

fn check_methods<T: Field>(sparse: &Sparse, ranks: &Ranks, methods: &[Method]) {
    for &method in methods {
        let host = model::<T>(5, 3.0, if method.needs_hermitian() { 0.0 } else { 0.5 });
        let (share, b) = (share_of(&uneven(ranks, 25), &host), drawn(25, 1));
        let a = DistributedMatrix::new(sparse, &share).unwrap();
        let local = Jacobi::new(sparse, share.block()).unwrap();
        let found = iterations(sparse, (&host, &a, &b), method, Some(&local));
        let expected = serial(&host, &b, method, Some(&Jacobi::new(&cpu(), &host).unwrap()));
        assert!(found.abs_diff(expected) <= 1, "{method}: {found}, and {expected} on one rank");
    }
}

#[test]
fn every_method_takes_the_serial_iterations_on_uneven_and_empty_shares() {
    on_ranks(&[4], |ranks| check_methods::<c64>(&cpu(), ranks, KRYLOV));
}

#[test]
fn penalty_rows_on_one_rank_do_not_end_the_solve_for_the_others() {
    on_ranks(&[4], |ranks| {
        let (sparse, system) = (cpu(), Penalised::<f64>::new(6, &[1e30], 1.0));
        // The first rank has only penalty rows, and the third no rows.
        let share = share_of(&uneven(ranks, 36), &system.host);
        let a = DistributedMatrix::new(&sparse, &share).unwrap();
        let jacobi = Jacobi::new(&sparse, share.block()).unwrap();
        for (method, given) in [(Method::Cg, None), (Method::Gmres, Some(&jacobi as _))] {
            let (report, x) = solve(&sparse, (&a, &system.b), method, given).unwrap();
            assert!(report.converged() && x.is_none_or(|x| system.error(&x) < 1e-6), "{method}");
        }
    });
}

#[test]
fn each_rank_takes_its_own_gpu_and_solves_there() {
    on_ranks(&[2], |ranks| {
        let discovery = Simulator::shared().discovery();
        let open = |request| ranks.open(&discovery, request).unwrap().device;
        let gpu = open(DeviceRequest::Auto);
        assert_eq!(gpu.id(), DeviceId::Hip(ranks.rank() as u32));
        assert_eq!(open(DeviceId::Hip(2).into()).id(), DeviceId::Hip(2));

        let sparse = handle(&gpu);
        check_methods::<f64>(
            &sparse,
            ranks,
            &[Method::Cg, Method::SingleReductionCg, Method::Gmres],
        );
        let host = Generator::Poisson2d(34).generate::<f64>().unwrap();
        let (share, b) = (share_of(&uneven(ranks, 1156), &host), drawn(1156, 1));
        let counts = [&sparse, &cpu()].map(|sparse| {
            let a = DistributedMatrix::new(sparse, &share).unwrap();
            let local = Amg::new(sparse, share.block()).unwrap();
            let schwarz = Schwarz::new(sparse, &a, &share, local).unwrap();
            iterations(sparse, (&host, &a, &b), Method::Cg, Some(&schwarz))
        });
        assert_eq!(counts[0], counts[1]);
        // A rank that fell back to its CPU keeps in step with one that has a GPU.
        check_methods::<f64>(&if ranks.rank() == 0 { sparse } else { cpu() }, ranks, &[Method::Cg]);
    });
}

#[test]
fn public_matrices_take_the_serial_iterations() {
    let Some(data) = testkit::data("sparse/matrices") else { return };
    on_ranks(&[1, 2, 3, 4], |ranks| {
        let sparse = cpu();
        for (name, method) in
            [("bcsstk16", Method::Cg), ("1138_bus", Method::Cg), ("add32", Method::Gmres)]
        {
            let path = data.join(format!("{name}.mtx.gz"));
            let host = market::open::<f64>(&path).unwrap();
            let (rows, b) =
                (uneven(ranks, host.shape()[0]), multiply(&host, &vec![1.0; host.shape()[0]]));
            let share = market::Reader::open(&path).unwrap().read_share(&rows).unwrap();
            let a = DistributedMatrix::new(&sparse, &share).unwrap();
            let local = Jacobi::new(&sparse, share.block()).unwrap();
            let found = iterations(&sparse, (&host, &a, &b), method, Some(&local));
            if ranks.rank() == 0 {
                let expected =
                    serial(&host, &b, method, Some(&Jacobi::new(&sparse, &host).unwrap()));
                println!("{} ranks: {name} takes {found}, and serially {expected}", ranks.count());
                assert!(100 * found.abs_diff(expected) <= 3 * expected);
            }
        }
    });
}

#[test]
fn schwarz_at_most_doubles_the_iterations_of_multigrid() {
    on_ranks(&[1, 2, 4], |ranks| {
        let (sparse, (plate, motions)) = (cpu(), multigrid::plate(30));
        let cube = Generator::Poisson3d(24).generate::<f64>().unwrap();
        for (name, host, block, motions) in
            [("cube", cube, 1, vec![]), ("plate", plate, 2, motions.to_vec())]
        {
            let size = host.shape()[0];
            let rows = match block {
                1 => uneven(ranks, size),
                _ => Partition::even_blocks(ranks, size as u64, block),
            };
            let options = |part: &dyn Fn(&[f64]) -> Vec<f64>| {
                let vectors = motions.iter().map(|vector| part(vector));
                AmgOptions::new().block_size(block).near_null_space(vectors)
            };
            let (share, b) = (share_of(&rows, &host), drawn(size, 1));
            let a = DistributedMatrix::new(&sparse, &share).unwrap();
            let shared = options(&|vector| own(&rows, vector).to_vec());
            let local = Amg::with_options(&sparse, share.block(), shared.clone()).unwrap();
            let schwarz =
                Schwarz::with_options(&sparse, &a, &share, &local, shared.clone()).unwrap();
            let ic0 = Ic0::new(&sparse, share.block()).unwrap();
            let around_ic0 = Schwarz::with_options(&sparse, &a, &share, ic0, shared).unwrap();
            let [corrected, alone, around_ic0] =
                [&schwarz as &dyn Operator<f64>, &local, &around_ic0]
                    .map(|given| iterations(&sparse, (&host, &a, &b), Method::Cg, Some(given)));
            if ranks.rank() == 0 {
                let whole = Amg::with_options(&sparse, &host, options(&<[f64]>::to_vec)).unwrap();
                let (expected, count) =
                    (serial(&host, &b, Method::Cg, Some(&whole)), ranks.count());
                println!(
                    "{count} ranks: the {name} takes {corrected}, uncorrected {alone}, with IC(0) blocks {around_ic0}, serially {expected}"
                );
                assert!(corrected <= 2 * expected && (count > 1 || corrected == expected));
                assert!(count == 1 || (corrected < alone && around_ic0 <= 3 * expected));
            }
        }
    });
}

/// The figures that the manual's model starts from.
#[test]
fn an_iteration_sends_one_plane_to_each_neighbour() {
    const SIDE: u64 = 9;
    on_ranks(&[3], |ranks| {
        let (sparse, rows) = (cpu(), Partition::even(ranks, SIDE.pow(3)));
        let share = Generator::Poisson3d(SIDE as u32).generate_share::<f64>(&rows).unwrap();
        let a = DistributedMatrix::new(&sparse, &share).unwrap();
        let jacobi = Jacobi::new(&sparse, share.block()).unwrap();
        let b = DistributedVector::from_fn(&sparse, &rows, |row| (row * row % 17) as f64).unwrap();
        let neighbours = if ranks.rank() == 1 { 2 } else { 1 };
        for (method, products, reductions, sums) in [
            (Method::Cg, 1, 2, 3),
            (Method::SingleReductionCg, 1, 1, 3),
            (Method::Minres, 1, 3, 3),
            (Method::BiCgStab, 2, 3, 6),
            (Method::Gmres, 1, 3, 61),
        ] {
            let [shorter, longer] = [3, 4].map(|limit| {
                let solver =
                    Solver::new(&sparse, method, &a).unwrap().preconditioner(&jacobi).unwrap();
                let mut solver = solver.stopping(Stopping::new().max_iterations(limit));
                let mut x = DistributedVector::zeros(&sparse, &rows).unwrap();
                let before = ranks.traffic();
                assert_eq!(solver.solve(&b, &mut x).unwrap().iterations, limit);
                ranks.traffic().since(before)
            });
            let (one, messages) = (longer.since(shorter), products * neighbours);
            assert_eq!(
                [one.messages, one.bytes, one.reductions, one.reduced_bytes],
                [messages, messages * SIDE * SIDE * 8, reductions, 16 * sums],
                "{method}"
            );
        }
    });
}
