//! The stream and the workspace of a handle.

use wavelane_blas::kcache::select::Accuracy;
use wavelane_blas::{Blas, Error, Layout, Policy, Result, Side, Triangle, Workspace, hal};

use crate::handles;

/// On a GPU, needs scratch for a 9 × 9 matrix of f64.
fn symmetric_product(blas: &Blas, value: f64) -> Result<wavelane_blas::Buffer<f64>> {
    let (a, mut c) = (blas.stream().upload(&[value; 81])?, blas.stream().zeros(81)?);
    blas.symm(
        Side::Left,
        Triangle::Upper,
        1.0,
        a.matrix(9, 9)?,
        a.matrix(9, 9)?,
        0.0,
        c.matrix_mut(9, 9)?,
    )?;
    Ok(c)
}

#[test]
fn the_stream_can_change_while_the_workspace_is_in_use() {
    for mut blas in handles() {
        let streams = [(); 3].map(|()| blas.stream().device().stream().unwrap());
        let results = [1, 2, 3, 4, 5, 6].map(|value| {
            blas.set_stream(&streams[value % 3]).unwrap();
            symmetric_product(&blas, value as f64).unwrap()
        });
        for (result, value) in results.iter().zip(1..7).rev() {
            assert_eq!(blas.stream().download(result).unwrap(), [f64::from(9 * value * value); 81]);
        }
        let elsewhere = testkit::Simulator::private().device().stream().unwrap();
        assert!(matches!(
            blas.set_stream(&elsewhere),
            Err(Error::Device(hal::Error::WrongDevice { .. }))
        ));
    }
}

#[test]
fn a_size_query_computes_nothing_and_its_answer_suffices_exactly() {
    for mut blas in handles() {
        let needed = blas.workspace_needed(|query| {
            let untouched = symmetric_product(query, 1.0)?;
            assert_eq!(query.stream().download(&untouched)?, [0.0; 81]);
            query.nrm2(&untouched).map(drop)
        });
        if blas.stream().device().is_cpu() {
            assert_eq!(needed, Ok(0));
            continue;
        }
        assert_eq!((needed, blas.workspace().size()), (Ok(704), 0));

        blas.set_workspace_size(704 - 64).unwrap();
        let shortfall = hal::Error::WorkspaceTooSmall { needed: 648, available: 640 };
        assert_eq!(symmetric_product(&blas, 1.0).unwrap_err(), Error::Device(shortfall));
        blas.set_workspace_size(641).unwrap();
        assert_eq!(blas.workspace().limit(), Some(704));
        assert_eq!(blas.asum(&symmetric_product(&blas, 1.0).unwrap()), Ok(729.0));

        blas.set_workspace(Workspace::from_buffer(blas.stream().zeros(8).unwrap()));
        assert!(symmetric_product(&blas, 1.0).is_err());
        blas.set_workspace_size(0).unwrap();
        assert!(symmetric_product(&blas, 1.0).is_ok() && blas.workspace().limit().is_none());
    }
}

#[test]
fn an_expanded_matrix_shares_the_workspace_with_any_solver() {
    const SIDE: usize = 261;
    const COLUMNS: usize = 3;
    const EXPANDED: usize = SIDE * SIDE * size_of::<f32>();
    let (square, tall) =
        (Layout::column_major([SIDE, SIDE]), Layout::column_major([SIDE, COLUMNS]));
    let lower = Vec::from_iter(
        (0..SIDE * SIDE).map(|at| if at % SIDE < at / SIDE { f32::NAN } else { 2.0 }),
    );
    let inputs = Vec::from_iter((0..SIDE * COLUMNS).map(|at| (at / SIDE + 1) as f32));
    let expected = Vec::from_iter(inputs.iter().map(|input| 2.0 * SIDE as f32 * input));
    for device in testkit::gpus() {
        let (stream, policy) = (device.stream().unwrap(), Policy::new().accuracy(Accuracy::Split));
        let any = crate::blas_on(&stream).with_policy(policy.clone());
        let (a, b) = (stream.upload(&lower).unwrap(), stream.upload(&inputs).unwrap());
        let (a, b) = (a.view(square).unwrap(), b.view(tall).unwrap());
        let multiply = |blas: &Blas| {
            let mut c = stream.zeros(tall.len())?;
            blas.symm(Side::Left, Triangle::Lower, 1.0, a, b, 0.0, c.view_mut(tall)?)?;
            Result::Ok(stream.download(&c)?)
        };
        let mut solutions = any.gemm_solutions(a, b, b).unwrap();
        solutions.retain(|solution| solution.workspace > 0);
        solutions.sort_by(|a, b| a.solver.cmp(&b.solver));
        solutions.dedup_by_key(|solution| solution.solver.split('/').next().map(str::to_owned));
        assert!(!solutions.is_empty() || !device.properties().tensor_maps, "none on {device}");
        for solution in solutions {
            let mut blas = any.with_policy(policy.clone().only(&solution.solver));
            let needed = blas.workspace_needed(|query| multiply(query).map(drop)).unwrap();
            assert!(needed >= EXPANDED + solution.workspace);
            for size in [0, needed] {
                blas.set_workspace_size(size).unwrap();
                assert_eq!(multiply(&blas).unwrap(), expected, "{} on {device}", solution.solver);
                assert_eq!(blas.workspace().size().next_multiple_of(64), needed);
            }
        }
        let mut cramped = any.clone();
        cramped.set_workspace_size(EXPANDED).unwrap();
        assert_eq!(multiply(&cramped).unwrap(), expected);
    }
}
