//! The solvers on an operator whose rows are spread over processes, for which threads stand in.

use std::ops::Range;
use std::sync::{Barrier, Mutex};

use wavelane_sparse::{
    HostCsr, Method, Operator, Reduction, Result, Slice, SliceMut, Solver, Sparse, SparseMatrix,
    Stopping, c64,
};

use crate::kit::{Trial, assert_close, drawn, handle, handles, model};

const SHARES: [Range<usize>; 3] = [0..9, 9..9, 9..25];

struct Network {
    posted: Mutex<[Vec<c64>; SHARES.len()]>,
    barrier: Barrier,
}

struct Rank<'a> {
    number: usize,
    network: &'a Network,
    rows: SparseMatrix<c64>,
}

impl Rank<'_> {
    fn exchange(&self, own: Vec<c64>) -> [Vec<c64>; SHARES.len()] {
        self.network.posted.lock().unwrap()[self.number] = own;
        self.network.barrier.wait();
        let all = self.network.posted.lock().unwrap().clone();
        self.network.barrier.wait();
        all
    }
}

impl Operator<c64> for Rank<'_> {
    fn shape(&self) -> [usize; 2] {
        [SHARES[self.number].len(); 2]
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, c64>, y: SliceMut<'_, c64>) -> Result<()> {
        let whole = self.exchange(sparse.stream().download(x)?).concat();
        self.rows.apply(sparse, sparse.stream().upload(&whole)?.as_slice(), y)
    }

    fn reduction(&self) -> Option<&dyn Reduction> {
        Some(self)
    }
}

impl Reduction for Rank<'_> {
    fn sum(&self, sparse: &Sparse, values: SliceMut<'_, c64>) -> Result<()> {
        let all = self.exchange(sparse.stream().download(values.as_shared())?);
        let sums: Vec<c64> =
            (0..values.len()).map(|i| all.iter().map(|own| own[i]).sum()).collect();
        Ok(sparse.stream().write(&sums, values)?)
    }
}

#[test]
fn uneven_and_empty_shares_give_the_serial_solution() {
    let (host, b) = (model::<c64>(5, 2.0, 0.0), drawn::<c64>(25, 1));
    let network = Network { posted: Mutex::default(), barrier: Barrier::new(SHARES.len()) };
    for sparse in handles::<c64>() {
        for method in [Method::Cg, Method::Minres, Method::BiCgStab, Method::Gmres] {
            let solve = |number: usize| {
                let (sparse, own) = (handle(sparse.stream().device()), SHARES[number].clone());
                let rows = host.triplets().filter(|entry| own.contains(&entry.0));
                let rows = HostCsr::from_triplets(
                    [own.len(), 25],
                    rows.map(|(i, j, value)| (i - own.start, j, value)),
                )?;
                let rank = Rank { number, network: &network, rows: sparse.upload(&rows)? };
                let (mut x, b) =
                    (sparse.stream().zeros(own.len())?, sparse.stream().upload(&b[own])?);
                let report = Solver::new(&sparse, method, rank)?.solve(&b, &mut x)?;
                Result::Ok((report, sparse.stream().download(&x)?))
            };
            let shares = std::thread::scope(|scope| {
                [0, 1, 2]
                    .map(|number| scope.spawn(move || solve(number)))
                    .map(|rank| rank.join().unwrap())
            });
            let shares: [_; 3] = shares.map(|share: Result<_>| share.unwrap());
            let (serial, x) =
                Trial { sparse: &sparse, host: &host, b: &b, stopping: Stopping::new() }
                    .solve(method, None);
            assert!(shares.iter().all(|share| share.0 == shares[0].0 && share.0.converged()));
            assert!(shares[0].0.iterations.abs_diff(serial.iterations) <= 1, "{method}");
            assert_close(&shares.map(|share| share.1).concat(), &x, 1e9);
        }
    }
}
