//! Solves on MPI. Each test starts itself again under `mpiexec`.

mod auto;
mod faults;
mod input;
mod solves;

use wavelane_sparse::distributed::{
    DistributedMatrix, DistributedVector, HostShare, Partition, Ranks, mpi,
};
use wavelane_sparse::{Field, HostCsr, Method, Operator, Report, Result, Solver, Sparse};

fn on_ranks(counts: &[usize], body: impl FnOnce(&Ranks)) {
    if std::env::var_os("PMI_RANK").is_some() {
        let universe = mpi::initialize().unwrap();
        // A failed assertion must not leave the other ranks waiting.
        std::panic::set_hook(Box::new(|panic| {
            if panic.payload_as_str() != Some(faults::PLANNED) {
                eprintln!("{panic}");
                std::process::abort();
            }
        }));
        let ranks = Ranks::new(&universe.world()).unwrap();
        body(&ranks);
        return drop(universe);
    }
    let name = std::thread::current().name().unwrap().to_owned();
    for &count in counts {
        let mut command = testkit::mpiexec(count, &std::env::current_exe().unwrap());
        command.args(["--exact", &name, "--nocapture", "--quiet"]).env("RAYON_NUM_THREADS", "1");
        let output = command.output().unwrap();
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|x| String::from_utf8_lossy(x));
        let passed = stdout.matches(" 1 passed").count();
        assert!(output.status.success() && passed == count, "{count} ranks: {stdout}{stderr}");
        stdout.lines().filter(|line| line.contains("ranks: ")).for_each(|line| println!("{line}"));
    }
}

/// Shares of 1, 3, 0 and 2 parts. Of two ranks, neither is empty.
fn uneven(ranks: &Ranks, rows: usize) -> Partition {
    let parts = |count: usize| [1, 3, 0, 2][..count].iter().sum::<usize>();
    let start = |rank| rows * parts(rank) / parts(ranks.count());
    Partition::new(ranks, start(ranks.rank() + 1) - start(ranks.rank())).unwrap()
}

fn own<'a, T>(rows: &Partition, whole: &'a [T]) -> &'a [T] {
    &whole[rows.own().start as usize..][..rows.own_len()]
}

fn share_of<T: Field>(rows: &Partition, host: &HostCsr<T>) -> HostShare<T> {
    let all = host.triplets().map(|(row, column, value)| (row as u64, column as u64, value));
    HostShare::from_triplets(rows, all.filter(|entry| rows.own().contains(&entry.0))).unwrap()
}

/// Solves from zero. Rank 0 gets the whole of x.
fn solve<T: Field>(
    sparse: &Sparse,
    (a, b): (&DistributedMatrix<T>, &[T]),
    method: Method,
    preconditioner: Option<&dyn Operator<T>>,
) -> Result<(Report, Option<Vec<T>>)> {
    let b = DistributedVector::new(sparse, a.partition(), own(a.partition(), b))?;
    let mut x = DistributedVector::zeros(sparse, a.partition())?;
    let mut solver = Solver::new(sparse, method, a)?;
    let report = match preconditioner {
        Some(given) => solver.preconditioner(given)?.solve(&b, &mut x)?,
        None => solver.solve(&b, &mut x)?,
    };
    Ok((report, x.gather(sparse)?))
}
