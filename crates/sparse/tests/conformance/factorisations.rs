//! The factorisations that fill in.

use proptest::prelude::*;
use wavelane_sparse::{Error, HostCsr, IluP, Ilut, IlutOptions, Method, SaddlePoint, Stopping};

use crate::kit::{Trial, apply, assert_close, cpu, dense, drawn, handles, model, multiply};
use crate::systems::{constrained, convection, scrambled};

#[test]
fn each_level_of_fill_helps_and_enough_are_exact() {
    let (sparse, host, x) = (cpu(), model::<f64>(12, 0.0, 0.5), drawn(144, 1));
    let b = multiply(&host, &x);
    let trial = Trial { sparse: &sparse, host: &host, b: &b, stopping: Stopping::new() };
    let counts = [0, 1, 3, 30].map(|level| {
        trial.iterations(Method::Gmres, Some(&IluP::new(&sparse, &host, level).unwrap()))
    });
    assert!(counts.is_sorted_by(|a, b| a > b) && counts[3] == 1, "{counts:?}");
    let ilu0 = wavelane_sparse::Ilu0::new(&sparse, &host).unwrap();
    assert_eq!(
        apply(&sparse, &IluP::new(&sparse, &host, 0).unwrap(), &b),
        apply(&sparse, &ilu0, &b)
    );
    let refused = IluP::with_memory_limit(&sparse, &host, 30, 20_000);
    assert!(matches!(refused, Err(Error::MemoryLimit { .. })));
}

#[test]
fn ilut_needs_no_diagonal() {
    for host in [scrambled(&convection(10)), constrained(8)] {
        let b = multiply(&host, &drawn(host.shape()[0], 1));
        for sparse in handles::<f64>() {
            let trial = Trial { sparse: &sparse, host: &host, b: &b, stopping: Stopping::new() };
            assert!(
                trial.iterations(Method::Gmres, Some(&Ilut::new(&sparse, &host).unwrap())) <= 10
            );
        }
    }
}

proptest! {
    #![proptest_config(testkit::cases(200))]

    /// A matching exists just when some permutation avoids every zero.
    #[test]
    fn a_matrix_is_structurally_singular_just_when_it_is_refused(bits: [u8; 25], seed: u64) {
        let values = drawn::<f64>(25, seed);
        let entries = (0..25).filter(|&at| bits[at] < 100).map(|at| (at / 5, at % 5, values[at]));
        let host = HostCsr::from_triplets([5; 2], entries).unwrap();
        let is_matching = |code: usize| {
            let columns = [0, 1, 2, 3, 4].map(|row| code / 5usize.pow(row) % 5);
            (0..5).all(|row| host.get(row, columns[row]).is_some() && !columns[..row].contains(&columns[row]))
        };
        let outcome = Ilut::with_options(&cpu(), &host, IlutOptions::new().drop_tolerance(0.0));
        assert_eq!(matches!(outcome, Err(Error::Singular { .. })), !(0..3125).any(is_matching));
        if let Ok(exact) = outcome {
            assert_close(&apply(&cpu(), &exact, &multiply(&host, &values[..5])), &values[..5], 1e10);
        }
    }
}

#[test]
fn what_ilut_refuses_is_named() {
    let (sparse, usual) = (cpu(), IlutOptions::new());
    let message = |host: &HostCsr<f64>, options| {
        Ilut::with_options(&sparse, host, options).unwrap_err().to_string()
    };
    assert_eq!(
        message(&dense(&[[1.0, 0.0], [2.0, 0.0]]), usual),
        "the matrix is singular: column 1 is all zeros"
    );
    assert!(message(&dense(&[[1.0, 0.0], [0.0, f64::NAN]]), usual).contains("row 1 is not finite"));
    assert!(message(&convection(10), usual.memory_limit(1000)).starts_with("ILUT may take 1 MB"));
    assert!(message(&convection(3), usual.drop_tolerance(-1.0)).contains("drop tolerance"));
}

#[test]
fn the_saddle_point_preconditioner_saves_minres_iterations() {
    let (sparse, host, b) = (cpu(), constrained(16), drawn(384, 1));
    let trial = Trial { sparse: &sparse, host: &host, b: &b, stopping: Stopping::new() };
    let blocks = SaddlePoint::new(&sparse, &host).unwrap();
    let counts = [None, Some(&blocks as _)].map(|given| trial.iterations(Method::Minres, given));
    assert!(counts[1] < counts[0], "{counts:?}");
}

#[cfg(feature = "direct")]
mod direct {
    use wavelane_sparse::{Direct, Field, Preconditioner};

    use super::*;
    use crate::kit::{diagonal, in_every_type};
    use crate::systems::floating;

    #[test]
    fn it_inverts_definite_indefinite_and_unsymmetric_matrices() {
        fn check<T: Field>() {
            let x = drawn::<T>(81, 1);
            let negative = model::<T>(9, 1.0, 0.0).map(|value| -value).unwrap();
            let mut direct = Direct::new(&model(9, 5.0, 0.0)).unwrap();
            for host in [model(9, 1.0, 0.0), negative, model(9, -3.3, 0.0), model(9, 0.0, 2.0)] {
                direct.refresh(&cpu(), &host).unwrap();
                for sparse in handles::<T>() {
                    assert_close(&apply(&sparse, &direct, &multiply(&host, &x)), &x, 2000.0);
                }
                assert!(!direct.is_nearly_singular());
            }
        }
        in_every_type!(check());
        assert_eq!(apply(&cpu(), &Direct::new(&diagonal(&[])).unwrap(), &[]), []);
    }

    #[test]
    fn it_names_a_singular_matrix_and_factors_that_would_not_fit() {
        assert!(matches!(
            Direct::new(&dense(&[[1.0, 2.0], [2.0, 4.0]])),
            Err(Error::Singular { .. })
        ));
        match Direct::new(&floating(20)) {
            Ok(direct) => assert!(direct.is_nearly_singular()),
            Err(error) => assert!(matches!(error, Error::Singular { .. })),
        }
        for host in [model::<f64>(30, 0.0, 0.0), convection(30)] {
            assert!(matches!(
                Direct::with_memory_limit(&host, 100_000),
                Err(Error::MemoryLimit { .. })
            ));
        }
    }
}
