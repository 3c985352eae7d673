//! Batches, and scalars and results on the device.

use wavelane_blas::{Diagonal, Error, Layout, List, Side, Triangle, f16};

use crate::{blas_on, handles};

#[test]
fn every_member_of_a_batch_past_65535_is_computed() {
    const COUNT: usize = 66_000;
    // One simulated architecture is enough: each member costs it a block.
    let is_spared = |blas: &wavelane_blas::Blas| {
        testkit::is_simulated(blas.stream().device())
            && blas.stream().device().properties().wave_size == 32
    };
    for blas in handles().into_iter().filter(|blas| !is_spared(blas)) {
        let (stream, numbers) = (blas.stream(), Vec::from_iter((1..=COUNT).map(|i| i as f64)));
        let (a, mut c) = (stream.upload(&numbers).unwrap(), stream.zeros::<f64>(COUNT).unwrap());
        let a_view = a.view([COUNT, 1, 1]).unwrap();
        blas.gemm(1.0, a_view, a_view, 0.0, c.view_mut([COUNT, 1, 1]).unwrap()).unwrap();
        let mut expected = Vec::from_iter(numbers.iter().map(|x| x * x));
        if !testkit::is_slow(stream.device()) {
            blas.trsm(
                Side::Left,
                Triangle::Lower,
                Diagonal::Stored,
                2.0,
                a_view,
                c.view_mut([COUNT, 1, 1]).unwrap(),
            )
            .unwrap();
            blas.gemv(
                1.0,
                a_view,
                a.view([COUNT, 1]).unwrap(),
                1.0,
                c.view_mut([COUNT, 1]).unwrap(),
            )
            .unwrap();
            expected.iter_mut().zip(&numbers).for_each(|(square, x)| *square += 2.0 * x);
        }
        let found = stream.download(&c).unwrap();
        assert!(
            found
                .iter()
                .zip(expected)
                .all(|(found, expected)| (found / expected - 1.0).abs() < 1e-15),
            "{stream:?}"
        );
    }
}

#[test]
fn listed_and_strided_members_mix_and_a_single_input_is_shared() {
    for blas in handles() {
        let stream = blas.stream();
        let inputs = [[1.0f32, 0.0, 1.0, 2.0], [4.0, 0.0, 0.0, 8.0]]
            .map(|values| stream.upload(&values).unwrap());
        let a =
            List::new(stream, inputs.iter().map(|buffer| buffer.matrix(2, 2).unwrap())).unwrap();
        let mut outputs = [(); 2].map(|()| stream.zeros::<f32>(4).unwrap());
        let mut c =
            List::new(stream, outputs.iter_mut().map(|buffer| buffer.matrix_mut(2, 2).unwrap()))
                .unwrap();
        blas.gemm(1.0, &a, inputs[0].matrix(2, 2).unwrap(), 0.0, &mut c).unwrap();
        blas.trsm(Side::Left, Triangle::Lower, Diagonal::Stored, 2.0, &a, &mut c).unwrap();
        drop(c);
        assert_eq!(
            outputs.map(|buffer| stream.download(&buffer).unwrap()),
            [[2.0, 0.0, 2.0, 4.0]; 2]
        );

        let x = List::new(
            stream,
            inputs.iter().map(|buffer| buffer.view(Layout::strided([2], [-3])).unwrap()),
        )
        .unwrap();
        let (mut y, mut results) =
            (stream.zeros::<f32>(4).unwrap(), stream.zeros::<f32>(2).unwrap());
        blas.gemv(1.0, &a, &x, 0.0, y.matrix_mut(2, 2).unwrap()).unwrap();
        blas.axpy(-1.0, &x, y.matrix_mut(2, 2).unwrap()).unwrap();
        blas.scal(0.5, y.matrix_mut(2, 2).unwrap()).unwrap();
        assert_eq!(stream.download(&y).unwrap(), [0.0, 1.5, 12.0, 14.0]);
        blas.dot_into(&x, y.matrix(2, 2).unwrap(), &mut results).unwrap();
        assert_eq!(stream.download(&results).unwrap(), [1.5, 152.0]);
        assert!(matches!(blas.nrm2(&x), Err(Error::Shape { first_size: 2, second_size: 1, .. })));
        assert!(matches!(
            List::new(stream, [y.matrix(1, 2).unwrap(), y.matrix(2, 1).unwrap()]),
            Err(Error::Invalid { .. })
        ));
    }
}

#[test]
fn a_zero_alpha_on_the_device_ignores_the_inputs() {
    for blas in handles() {
        let stream = blas.stream();
        let (nan, factors) =
            (stream.upload(&[f16::NAN; 128 * 128]).unwrap(), stream.upload(&[0.0, 3.0]).unwrap());
        let (a, mut c) =
            (nan.matrix(128, 128).unwrap(), stream.upload(&[f16::ONE; 128 * 128]).unwrap());
        let (alpha, beta) = factors.as_slice().split_at(1).unwrap();
        blas.gemm(alpha, a, a, beta, c.matrix_mut(128, 128).unwrap()).unwrap();
        assert_eq!(stream.download(&c).unwrap(), [f16::from_f32(3.0); 128 * 128]);
        assert!(matches!(blas.scal(&factors, &mut c), Err(Error::Invalid { field: "scalar", .. })));
    }
}

#[test]
fn results_on_the_device_feed_later_calls_within_a_graph() {
    for device in testkit::gpus() {
        let blas = blas_on(&device.stream().unwrap());
        let stream = blas.stream();
        let (mut x, mut norm, mut index) = (
            stream.upload(&[3.0f64, -4.0]).unwrap(),
            stream.zeros(1).unwrap(),
            stream.zeros(1).unwrap(),
        );
        let graph = stream.capture(|| {
            blas.nrm2_into(&x, &mut norm)?;
            blas.iamax_into(&x, &mut index)?;
            blas.scal(&norm, &mut x)
        });
        let graph = graph.unwrap();
        (0..2).for_each(|_| stream.replay(&graph).unwrap());
        assert_eq!(
            (stream.download(&x).unwrap(), stream.download(&index).unwrap()),
            (vec![375.0, -500.0], vec![1])
        );
    }
}

#[test]
fn vectors_and_matrices_past_two_to_the_31_elements() {
    const SIDE: usize = 46_400;
    for blas in testkit::large_gpus().iter().map(|device| blas_on(&device.stream().unwrap())) {
        let (stream, numbers) =
            (blas.stream(), Vec::from_iter((0..SIDE).map(|i| f32::from(i + 1 == SIDE) + 1.0)));
        let (x, mut a, mut y) = (
            stream.upload(&numbers).unwrap(),
            stream.zeros::<f32>(SIDE * SIDE).unwrap(),
            stream.zeros(SIDE).unwrap(),
        );
        let column = x.matrix(SIDE, 1).unwrap();
        blas.gemm(1.0, column, column.t(), 0.0, a.matrix_mut(SIDE, SIDE).unwrap()).unwrap();
        blas.ger(1.0, &x, &x, a.matrix_mut(SIDE, SIDE).unwrap()).unwrap();
        blas.scal(0.5, &mut a).unwrap();
        assert_eq!(blas.iamax(&a), Ok(Some(SIDE * SIDE - 1)));
        assert_eq!(blas.asum(&a), Ok(((SIDE + 1) * (SIDE + 1)) as f32));
        for matrix in [a.matrix(SIDE, SIDE).unwrap(), a.matrix(SIDE, SIDE).unwrap().t()] {
            blas.gemv(1.0, matrix, &x, 0.0, &mut y).unwrap();
            assert_eq!(
                stream.download(&y).unwrap(),
                Vec::from_iter(numbers.iter().map(|x| x * (SIDE + 3) as f32))
            );
        }
    }
}
