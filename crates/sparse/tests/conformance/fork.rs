use wavelane_sparse::{Device, HostCsr, Method, Solver, Sparse};

#[test]
fn a_child_of_fork_assembles_and_solves_on_the_cpu() {
    const ROWS: usize = 100_000;
    let stream = Device::cpu().stream().unwrap();
    let sparse = Sparse::with_options(&stream, testkit::options()).unwrap();
    let solve = || {
        let host = HostCsr::from_triplets([ROWS; 2], (0..ROWS).map(|i| (i, i, 2.0f64))).unwrap();
        let (a, b) = (sparse.upload(&host).unwrap(), stream.upload(&vec![6.0; ROWS]).unwrap());
        let mut x = stream.zeros(ROWS).unwrap();
        let report = Solver::new(&sparse, Method::Cg, &a).unwrap().solve(&b, &mut x).unwrap();
        assert!(report.converged());
        assert!(stream.download(&x).unwrap().iter().all(|x| (x - 3.0).abs() < 1e-9));
    };
    solve();
    assert!(testkit::passes_in_child(solve));
}
