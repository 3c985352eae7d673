//! Bad input gets a typed error that names the cause, and the handle goes on working.

use testkit::Simulator;
use wavelane_blas::{Blas, Error, Layout, Policy, Workspace, hal};

use crate::{blas_on, handles};

fn square(blas: &Blas) -> Result<Vec<f32>, Error> {
    let (a, mut c) = (blas.stream().upload(&[1.0f32, 2.0, 3.0, 4.0])?, blas.stream().zeros(4)?);
    blas.gemm(1.0, a.matrix(2, 2)?, a.matrix(2, 2)?, 0.0, c.matrix_mut(2, 2)?)?;
    Ok(blas.stream().download(&c)?)
}

#[track_caller]
fn assert_usable(blas: &Blas) {
    assert_eq!(square(blas).unwrap(), [7.0, 10.0, 15.0, 22.0]);
}

#[test]
fn wrong_shapes() {
    for blas in handles() {
        let (a, mut c) = (blas.stream().zeros::<f32>(6).unwrap(), blas.stream().zeros(4).unwrap());
        let wide = a.matrix(2, 3).unwrap();
        let error = blas.gemm(1.0, wide, wide, 0.0, c.matrix_mut(2, 2).unwrap()).unwrap_err();
        assert_eq!(
            error.to_string(),
            "gemm: the column count of a is 3, but the row count of b is 2"
        );
        assert!(matches!(
            blas.axpy(1.0, &a, &mut c),
            Err(Error::Shape { first_size: 6, second_size: 4, .. })
        ));
        assert!(matches!(blas.dot(&a, &c), Err(Error::Shape { routine: "dot", .. })));
        assert_usable(&blas);
    }
}

#[test]
fn an_output_that_overlaps_itself() {
    for blas in handles() {
        let mut c = blas.stream().zeros::<f32>(4).unwrap();
        let error = c.view_mut(Layout::strided([2, 2], [1, 1])).unwrap_err();
        assert!(matches!(error, hal::Error::OverlappingOutput { .. }), "{error}");
        assert_usable(&blas);
    }
}

#[test]
fn buffers_from_another_device() {
    let elsewhere = Simulator::private().device().stream().unwrap();
    let foreign = elsewhere.zeros::<f32>(4).unwrap();
    for blas in handles() {
        let (mut own, matrix) = (blas.stream().zeros(4).unwrap(), foreign.matrix(2, 2).unwrap());
        let errors = [
            blas.gemm(1.0, matrix, matrix, 0.0, own.matrix_mut(2, 2).unwrap()).unwrap_err(),
            blas.axpy(1.0, &foreign, &mut own).unwrap_err(),
            blas.dot(&own, &foreign).unwrap_err(),
            blas.nrm2(&foreign).unwrap_err(),
        ];
        for error in errors {
            assert!(matches!(error, Error::Device(hal::Error::WrongDevice { .. })), "{error}");
        }
        assert_usable(&blas);
    }
}

#[test]
fn exhausted_memory_and_a_refused_launch() {
    let simulator = Simulator::private();
    let blas = blas_on(&simulator.device().stream().unwrap());
    let x = blas.stream().upload(&[3.0f64, 4.0]).unwrap();
    blas.stream().device().set_memory_limit(Some(16));
    assert!(matches!(
        blas.nrm2(&x),
        Err(Error::Device(hal::Error::OutOfMemory { in_use: 16, .. }))
    ));
    blas.stream().device().set_memory_limit(None);
    assert_eq!(blas.nrm2(&x), Ok(5.0));

    simulator.fail_launch(0);
    assert!(matches!(square(&blas), Err(Error::Device(hal::Error::Driver { call: "launch", .. }))));
    assert_usable(&blas);
}

#[test]
fn a_workspace_that_is_too_small_names_the_bytes_needed() {
    for device in testkit::gpus() {
        let stream = device.stream().unwrap();
        let x = stream.upload(&[3.0f32, 4.0]).unwrap();
        let norm_with = |bytes| {
            let options = testkit::options().workspace(Workspace::fixed(&stream, bytes).unwrap());
            Blas::with_options(&stream, options).unwrap().nrm2(&x)
        };
        let Err(Error::Device(hal::Error::WorkspaceTooSmall { needed, available: 8 })) =
            norm_with(8)
        else {
            panic!("eight bytes were enough");
        };
        assert_eq!(norm_with(needed), Ok(5.0));
    }
}

#[test]
fn a_policy_that_allows_no_solver() {
    for blas in handles() {
        let error = square(&blas.with_policy(Policy::new().only("abacus"))).unwrap_err();
        assert!(error.to_string().contains("only abacus was asked for"), "{error}");
        assert_usable(&blas);
    }
}

#[test]
fn a_bias_of_the_wrong_length_is_called_a_bias() {
    let blas = crate::blas_on(&wavelane_blas::Device::cpu().stream().unwrap());
    let [a, mut c] = [(); 2].map(|()| blas.stream().zeros::<f32>(4).unwrap());
    let (epilogue, a) = (wavelane_blas::Epilogue::new().bias_per_row(&a), a.matrix(2, 2).unwrap());
    let error = blas
        .gemm_ex::<f32, f32>(1.0, a, a, 0.0, c.matrix_mut(2, 2).unwrap(), epilogue)
        .unwrap_err();
    assert_eq!(error.to_string(), "gemm: the length of the bias is 4, but the row count of c is 2");
}
