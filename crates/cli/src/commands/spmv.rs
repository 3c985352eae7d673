use anyhow::Result;
use wavelane_kcache::median_time;
use wavelane_kcache::verify::Specimen;
use wavelane_sparse::{Field, HostCsr, c64, reference};

use super::SAMPLES;
use super::matrix::{Matrix, MatrixArgument};
use crate::report::Report;
use crate::run::{Common, Run};

#[derive(clap::Args)]
pub struct Spmv {
    #[command(flatten)]
    matrix: MatrixArgument,
    #[command(flatten)]
    common: Common,
}

impl Spmv {
    pub fn run(self) -> Result<bool> {
        self.run_on(&self.common.clone().without_inputs()?.open()?)
    }

    /// Follows the options of `run` instead of the command's own.
    pub fn run_on(&self, run: &Run) -> Result<bool> {
        run.files.add_input(self.matrix.path());
        let source = self.matrix.open()?;
        run.publish(if source.is_complex() {
            multiply(run, &self.matrix.read::<c64>(source)?)?
        } else {
            multiply(run, &self.matrix.read::<f64>(source)?)?
        })
    }
}

fn multiply<T: Field>(run: &Run, matrix: &Matrix<HostCsr<T>>) -> Result<Report> {
    let (sparse, a, report) = matrix.upload(run, "spmv")?;
    let [rows, columns] = a.shape();
    let host_x: Vec<_> = (0..columns).map(|j| T::from_f64(1.0 + (j % 7) as f64)).collect();
    let (x, mut y) = (run.stream.upload(&host_x)?, run.output("y", [rows].into(), &[rows], false)?);

    let apply = |y: &mut Specimen<T, 1>| sparse.spmv(T::ONE, &a, &x, T::ZERO, y.memory_mut());
    apply(&mut y)?;
    let comparison =
        run.collect("y", &y, &[rows], |[row]| reference::product(&matrix.host, &host_x, row))?;
    let time = median_time(&run.stream, SAMPLES, || apply(&mut y))?;
    let flops = if T::TYPE.is_complex() { 8.0 } else { 2.0 } * a.nnz() as f64;
    Ok(Report { time, flops: Some(flops), comparison, ..report })
}
