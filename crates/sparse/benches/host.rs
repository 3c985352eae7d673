//! Our side of `xtask/peers/scipy_race.py`: times one job on the CPU, and prints its seconds and
//! a figure to check.

use std::error::Error;
use std::time::Instant;

use wavelane_sparse::kcache::median_time;
use wavelane_sparse::kcache::verify::random;
use wavelane_sparse::{Amg, Device, Format, Generator, Method, Solver, Sparse, market};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let (seconds, figure) =
        match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["read", path] => {
                let start = Instant::now();
                let matrix = market::open::<f64>(path)?;
                (start.elapsed().as_secs_f64(), matrix.nnz())
            }
            [job @ ("product" | "cg"), matrix, format] => {
                compute(job, matrix.parse()?, format.parse()?)?
            }
            ["amg", matrix] => {
                let (sparse, host) = (
                    Sparse::new(&Device::cpu().stream()?)?,
                    matrix.parse::<Generator>()?.generate::<f64>()?,
                );
                let start = Instant::now();
                let amg = Amg::new(&sparse, &host)?;
                (start.elapsed().as_secs_f64(), amg.level_sizes().len())
            }
            [] => compute("cg", Generator::Poisson3d(64), Format::Auto)?,
            _ => return Err(
                "expected 'read FILE', 'amg GENERATOR', or 'product' or 'cg' with GENERATOR FORMAT"
                    .into(),
            ),
        };
    println!("{seconds} {figure}");
    Ok(())
}

/// The figure is the product's entries, or CG's iterations.
fn compute(
    job: &str,
    generator: Generator,
    format: Format,
) -> Result<(f64, usize), Box<dyn Error>> {
    let stream = Device::cpu().stream()?;
    let (sparse, mut host) = (Sparse::new(&stream)?, generator.generate::<f64>()?);
    let size = host.shape()[0];
    if job == "product" {
        host.values_mut().iter_mut().zip(random(0)).for_each(|(value, drawn)| *value = drawn);
    }
    let a = sparse.upload_as(&host, format)?;
    let (ones, mut b) = (stream.upload(&vec![1.0; size])?, stream.zeros(size)?);
    let product = median_time(&stream, 21, || sparse.spmv(1.0, &a, &ones, 0.0, &mut b))?;
    if job == "product" {
        return Ok((product.as_secs_f64(), a.nnz()));
    }
    let start = Instant::now();
    let report = Solver::new(&sparse, Method::Cg, &a)?.solve(&b, &mut stream.zeros(size)?)?;
    let seconds = start.elapsed().as_secs_f64();
    if report.converged() {
        Ok((seconds, report.iterations))
    } else {
        Err(report.status.to_string().into())
    }
}
