use anyhow::Result;
use wavelane_kcache::median_time;
use wavelane_kcache::verify::Specimen;
use wavelane_sparse::reference;

use super::SAMPLES;
use super::matrix::MatrixArgument;
use crate::report::Report;
use crate::run::Common;

#[derive(clap::Args)]
pub struct Product {
    #[command(flatten)]
    matrix: MatrixArgument,
    #[command(flatten)]
    common: Common,
}

impl Product {
    pub fn run(self) -> Result<bool> {
        let (run, matrix) = (self.common.without_inputs()?.open()?, self.matrix.read()?);
        let (sparse, a, report) = matrix.upload(&run, "spmv")?;
        let [rows, columns] = a.shape();
        let x = Specimen::from_values(
            &run.stream,
            [columns].into(),
            (0..columns).map(|j| 1.0 + (j % 7) as f64),
        )?;
        let (mut y, host_x) = (run.output("y", [rows].into(), &[rows], false)?, x.values()?);

        let apply =
            |y: &mut Specimen<f64, 1>| sparse.spmv(1.0, &a, x.memory(), 0.0, y.memory_mut());
        apply(&mut y)?;
        let comparison =
            run.collect("y", &y, &[rows], |[row]| reference::product(&matrix.host, &host_x, row))?;
        let time = median_time(&run.stream, SAMPLES, || apply(&mut y))?;
        run.publish(Report { time, flops: Some(2.0 * a.nnz() as f64), comparison, ..report })
    }
}
