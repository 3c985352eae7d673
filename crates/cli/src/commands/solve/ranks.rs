//! `wavelane solve` under `mpiexec`.

use std::ops::Range;

use anyhow::{Context, Result};
use wavelane_kcache::verify::Expected;
use wavelane_sparse::distributed::{DistributedMatrix, HostShare, Partition, Ranks, mpi};
use wavelane_sparse::{
    AutoOptions, AutoSolver, Field, Format, HostCsr, Sparse, SparseMatrix, c64, reference,
};

use super::Solve;
use super::vectors::Vectors;
use crate::commands::matrix::{Matrix, MatrixArgument, Source};
use crate::commands::rows::Rows;
use crate::launcher::Reported;

pub fn run(solve: &Solve) -> Result<bool> {
    let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Funneled)
        .context("MPI was already started")?;
    let ranks = Ranks::new(&universe.world())?;
    // The message comes before MPI ends, since a launcher may stop all ranks once one has left.
    ranks.together(|| run_share(solve, &ranks)).map_err(|error| {
        if ranks.rank() == 0 {
            crate::print_error(&error);
        }
        Reported.into()
    })
}

fn run_share(solve: &Solve, ranks: &Ranks) -> Result<bool> {
    share_cores(ranks)?;
    let options = solve.common.clone().without_inputs()?;
    let mut run = options.open_by(|discovery, request| Ok(ranks.open(discovery, request)?))?;
    run.is_silent = ranks.rank() > 0;
    if !run.is_silent {
        solve.check_outputs(&run)?;
    }
    let source = solve.matrix.open()?;
    let rows = Partition::even_blocks(
        ranks,
        source.rows()? as u64,
        solve.recipe.options::<f64>().rows_together(),
    );
    let vectors = Vectors::read(solve, source.rows()?)?;
    run.publish(if source.is_complex() || vectors.are_complex() {
        solve.solve(&run, share::<c64>(&solve.matrix, source, &rows)?, vectors)?
    } else {
        solve.solve(&run, share::<f64>(&solve.matrix, source, &rows)?, vectors)?
    })
}

fn share<T: Field>(
    argument: &MatrixArgument,
    source: Source,
    rows: &Partition,
) -> Result<Matrix<HostShare<T>>> {
    match source {
        Source::Generator(generator) => Ok(argument.holding(generator.generate_share(rows)?)),
        Source::File(reader) => argument.read_from(reader.read_share(rows)),
    }
}

/// Each rank would otherwise start a thread for every core of its machine.
fn share_cores(ranks: &Ranks) -> Result<()> {
    if std::env::var_os("RAYON_NUM_THREADS").is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = (cores / ranks.count_on_node()).max(1);
        // The libraries use the pool that their caller is in.
        rayon::ThreadPoolBuilder::new().num_threads(threads).use_current_thread().build_global()?;
    }
    Ok(())
}

impl<T: Field> Rows for HostShare<T> {
    type Value = T;
    type OnDevice = DistributedMatrix<T>;
    type Of<U: Field> = HostShare<U>;

    fn size(&self) -> [usize; 3] {
        [self.partition().rows(), self.partition().rows(), self.nnz()].map(|count| count as usize)
    }

    fn own(&self) -> Range<usize> {
        let Range { start, end } = self.partition().own();
        start as usize..end as usize
    }

    fn block(&self) -> &HostCsr<T> {
        self.block()
    }

    fn block_on_device(a: &DistributedMatrix<T>) -> &SparseMatrix<T> {
        a.block()
    }

    fn row(&self, position: usize) -> impl Iterator<Item = (usize, T)> {
        self.row(position).map(|(column, value)| (column as usize, value))
    }

    fn converted<U: Field>(&self, convert: fn(T) -> U) -> Result<HostShare<U>> {
        Ok(self.map(convert)?)
    }

    fn upload(&self, sparse: &Sparse, format: Format) -> Result<DistributedMatrix<T>> {
        Ok(DistributedMatrix::with_format(sparse, self, format)?)
    }

    fn reference(&self, x: &[T]) -> Result<impl Iterator<Item = Expected>> {
        Ok(reference::distributed_product(self, x)?)
    }

    fn ranks(&self) -> Option<usize> {
        Some(self.partition().ranks().count())
    }

    fn solver<'a>(
        &'a self,
        sparse: &Sparse,
        a: &'a DistributedMatrix<T>,
        options: AutoOptions<T>,
    ) -> Result<AutoSolver<'a, T>> {
        Ok(AutoSolver::across_ranks(sparse, a, self, options)?)
    }

    fn all(&self, own: f64) -> Result<Vec<f64>> {
        Ok(self.partition().ranks().all_gather(own)?)
    }

    fn gather(&self, own: Vec<T>) -> Result<Option<Vec<T>>> {
        Ok(self.partition().gather(&own)?)
    }
}
