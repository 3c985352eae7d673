//! Each preconditioner against its definition, and as a help to CG.

use wavelane_sparse::{
    Amg, AmgOptions, BlockJacobi, Chebyshev, Coarsening, Diagonal, Error, Field, FnOperator, Fsai,
    Generator, HostCsr, Ic0, Ilu0, IluP, Ilut, Jacobi, MatrixFreeChebyshev, Method, Preconditioner,
    Result, Source, Sparse, Stopping, SymmetricGaussSeidel, Triangle, Triangular,
};

use crate::kit::{
    Trial, apply, assert_close, attainable, cpu, dense, diagonal, drawn, handles, in_every_type,
    model, multiply,
};

pub type SetUp<T> = fn(&Sparse, &dyn Source<T>) -> Result<Box<dyn Preconditioner<T>>>;

/// Each with the share of Jacobi's iterations that it may take, in percent.
pub fn all<T: Field>() -> [(&'static str, usize, SetUp<T>); 11] {
    [
        ("Jacobi", 100, |sparse, a| Ok(Box::new(Jacobi::new(sparse, a)?))),
        ("block Jacobi", 95, |sparse, a| Ok(Box::new(BlockJacobi::new(sparse, a, 7)?))),
        ("Gauss-Seidel", 60, |sparse, a| Ok(Box::new(SymmetricGaussSeidel::new(sparse, a)?))),
        ("Chebyshev", 50, |sparse, a| Ok(Box::new(Chebyshev::new(sparse, a, 3)?))),
        ("ILU(0)", 45, |sparse, a| Ok(Box::new(Ilu0::new(sparse, a)?))),
        ("IC(0)", 45, |sparse, a| Ok(Box::new(Ic0::new(sparse, a)?))),
        ("AMG", 45, |sparse, a| Ok(Box::new(Amg::new(sparse, a)?))),
        ("classical AMG", 60, |sparse, a| {
            Ok(Box::new(Amg::with_options(
                sparse,
                a,
                AmgOptions::new().coarsening(Coarsening::Classical),
            )?))
        }),
        ("ILU(1)", 35, |sparse, a| Ok(Box::new(IluP::new(sparse, a, 1)?))),
        ("ILUT", 20, |sparse, a| Ok(Box::new(Ilut::new(sparse, a)?))),
        ("FSAI", 65, |sparse, a| Ok(Box::new(Fsai::new(sparse, a)?))),
    ]
}

fn keeping<T: Field>(host: &HostCsr<T>, keep: impl Fn(usize, usize) -> bool) -> HostCsr<T> {
    HostCsr::from_triplets(host.shape(), host.triplets().filter(|&(i, j, _)| keep(i, j))).unwrap()
}

#[test]
fn each_speeds_up_cg_and_follows_new_values() {
    fn check<T: Field>() {
        let (host, b) = (model::<T>(13, 0.0, 0.0), drawn(169, 1));
        let negated = host.map(|value| value * T::from_f64(-4.0)).unwrap();
        let on_cpu = cpu();
        let trial = Trial { sparse: &on_cpu, host: &host, b: &b, stopping: attainable::<T>() };
        let jacobi = trial.iterations(Method::Cg, Some(&Jacobi::new(&on_cpu, &host).unwrap()));
        for (name, percent, set_up) in all::<T>() {
            let reference = set_up(&on_cpu, &host).unwrap();
            let iterations = trial.iterations(Method::Cg, Some(&*reference));
            assert!(100 * iterations <= percent * jacobi, "{name}: {iterations} against {jacobi}");
            let expected = apply(&on_cpu, &*reference, &b);
            for sparse in handles::<T>() {
                let mut own = set_up(&sparse, &negated).unwrap();
                own.refresh(&sparse, &host).unwrap();
                assert!(matches!(
                    own.refresh(&sparse, &model(12, 0.0, 0.0)),
                    Err(Error::PatternChanged)
                ));
                assert_close(&apply(&sparse, &*own, &b), &expected, 500.0);
            }
        }
    }
    in_every_type!(check());
}

#[test]
fn triangular_solves_invert_their_triangle() {
    fn check<T: Field>() {
        // Many small levels, and a few large ones with long rows.
        let graph = Generator::Rmat(9).generate::<T>().unwrap();
        let entries = graph.triplets().map(|(i, j, _)| (i, j, T::from_f64(0.01)));
        let wide = HostCsr::from_triplets(
            [900; 2],
            entries.chain((0..900).map(|i| (i, i, T::from_f64(3.0)))),
        );
        for (host, triangle) in
            [(model::<T>(9, 20.0, 0.5), Triangle::Lower), (wide.unwrap(), Triangle::Upper)]
        {
            let size = host.shape()[0];
            let strict =
                keeping(&host, |i, j| if triangle == Triangle::Lower { j < i } else { j > i });
            let ones =
                HostCsr::from_triplets([size; 2], (0..size).map(|i| (i, i, T::ONE))).unwrap();
            for (kind, middle) in
                [(Diagonal::Stored, keeping(&host, |i, j| i == j)), (Diagonal::Unit, ones)]
            {
                let factor = T::from_f64(if kind == Diagonal::Unit { 0.01 } else { 1.0 });
                let (x, half) =
                    (drawn(size, 1), HostCsr::sum(factor, &strict, T::ONE, &middle).unwrap());
                for sparse in handles::<T>() {
                    let solve = Triangular::new(
                        &sparse,
                        &host.map(|v| factor * v).unwrap(),
                        triangle,
                        kind,
                    )
                    .unwrap();
                    assert_close(&apply(&sparse, &solve, &multiply(&half, &x)), &x, 100.0);
                }
            }
        }
    }
    in_every_type!(check());
}

#[test]
fn factors_without_fill_are_exact_whatever_the_order_of_the_input() {
    let row = |i: usize| {
        (i.saturating_sub(1)..40.min(i + 2))
            .rev()
            .map(move |j| (j, if i == j { 3.0 } else { -1.0 }))
    };
    let (columns, values): (Vec<_>, Vec<_>) = (0..40).flat_map(row).unzip();
    let offsets: Vec<_> = (0..=40).map(|end| (0..end).flat_map(row).count()).collect();
    let (host, x) =
        (HostCsr::from_arrays([40; 2], &offsets, &columns, values).unwrap(), drawn(40, 1));
    let blocks = keeping(&model::<f64>(6, 0.0, 0.5), |i, j| i / 8 == j / 8);
    for sparse in handles::<f64>() {
        let b = multiply(&host, &x);
        assert_close(&apply(&sparse, &Ilu0::new(&sparse, &host).unwrap(), &b), &x, 20.0);
        assert_close(
            &apply(&sparse, &Ic0::new(&sparse, &keeping(&host, |i, j| j <= i)).unwrap(), &b),
            &x,
            20.0,
        );
        let inverse = BlockJacobi::new(&sparse, &model(6, 0.0, 0.5), 8).unwrap();
        assert_close(&apply(&sparse, &inverse, &multiply(&blocks, &x[..36])), &x[..36], 50.0);
    }
}

#[test]
fn gauss_seidel_is_its_two_sweeps_in_red_black_order() {
    let (host, x) = (model::<f64>(5, 0.0, 0.5), drawn(25, 1));
    let [forward, backward] = [0, 1].map(|colour| keeping(&host, |i, j| i == j || j % 2 == colour));
    let scaled =
        multiply(&backward, &x).into_iter().zip(host.diagonal().unwrap()).map(|(y, d)| y / d);
    let b = multiply(&forward, &scaled.collect::<Vec<_>>());
    for sparse in handles::<f64>() {
        let sweeps = SymmetricGaussSeidel::new(&sparse, &host).unwrap();
        assert_eq!(sweeps.colours(), 2);
        assert_close(&apply(&sparse, &sweeps, &b), &x, 50.0);
    }
}

#[test]
fn ic0_shifts_past_a_breakdown() {
    let kershaw = dense(&[
        [3.0, -2.0, 0.0, 2.0],
        [-2.0, 3.0, -2.0, 0.0],
        [0.0, -2.0, 3.0, -2.0],
        [2.0, 0.0, -2.0, 3.0],
    ]);
    let (sparse, ic0) = (cpu(), Ic0::new(&cpu(), &kershaw).unwrap());
    let trial = Trial { sparse: &sparse, host: &kershaw, b: &[1.0; 4], stopping: Stopping::new() };
    assert!(ic0.shift() > 0.0 && trial.iterations(Method::Cg, Some(&ic0)) <= 4);
}

#[test]
fn a_matrix_that_does_not_suit_is_refused_with_its_row() {
    let (sparse, sound) = (cpu(), model::<f64>(13, 0.0, 0.0));
    let holed = sound.triplets().map(|(i, j, value)| (i, j, if i == 5 { 0.0 } else { value }));
    let holed = HostCsr::from_triplets(sound.shape(), holed).unwrap();
    for (name, _, set_up) in all::<f64>() {
        let (mut own, b) = (set_up(&sparse, &sound).unwrap(), drawn(169, 1));
        let before = apply(&sparse, &*own, &b);
        let error = own.refresh(&sparse, &holed).unwrap_err().to_string();
        assert!(
            error.contains(if name == "block Jacobi" { "row 6" } else { "row 5" }),
            "{name}: {error}"
        );
        assert_eq!(apply(&sparse, &*own, &b), before, "{name} is as it was");
        assert!(set_up(&sparse, &dense(&[[1.0, 2.0]])).is_err(), "{name}");
        assert_eq!(apply(&sparse, &*set_up(&sparse, &diagonal(&[])).unwrap(), &[]), [], "{name}");
    }
    let error = Ic0::new(&sparse, &diagonal(&[1.0, -1.0])).unwrap_err();
    assert_eq!(error.to_string(), "IC(0) breaks down in row 1: the matrix is not definite");
}

#[test]
fn chebyshev_needs_no_matrix() {
    let (sparse, host, b) = (cpu(), model::<f64>(13, 0.0, 0.0), drawn(169, 1));
    let (a, diagonal) = (sparse.upload(&host).unwrap(), host.diagonal().unwrap());
    let product = FnOperator::new(host.shape(), |sparse, x, y| sparse.spmv(1.0, &a, x, 0.0, y));
    let free = MatrixFreeChebyshev::new(&sparse, product, &diagonal, 2.0, 3).unwrap();
    let trial = Trial { sparse: &sparse, host: &host, b: &b, stopping: Stopping::new() };
    let assembled = trial.iterations(Method::Cg, Some(&Chebyshev::new(&sparse, &host, 3).unwrap()));
    assert!(trial.iterations(Method::Cg, Some(&free)).abs_diff(assembled) <= 1);
    assert!(MatrixFreeChebyshev::new(&sparse, product, &diagonal, 0.0, 3).is_err());
}
