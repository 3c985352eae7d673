//! rocblas-bench's flags.

use anyhow::{Result, bail, ensure};
use wavelane_blas::SummedInto;
use wavelane_hal::{ElementType, Float, Layout, bf16, f16};

use super::SAMPLES;
use super::demo::Scale;
use super::gemm::Gemm;
use super::level1::{Routine, Vectors};
use crate::report::Report;
use crate::run::{Common, Run};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum Function {
    Gemm,
    GemmEx,
    GemmStridedBatched,
    GemmStridedBatchedEx,
    Axpy,
    Dot,
    Nrm2,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "UPPER")]
enum Transpose {
    N,
    T,
    C,
}

fn parse_type(name: &str) -> Result<ElementType, String> {
    match name {
        "h" | "f16_r" => Ok(ElementType::F16),
        "bf16_r" => Ok(ElementType::Bf16),
        "s" | "f32_r" => Ok(ElementType::F32),
        "d" | "f64_r" => Ok(ElementType::F64),
        _ => {
            Err("the supported types are h or f16_r, bf16_r, s or f32_r, and d or f64_r".to_owned())
        }
    }
}

/// Matrices are column-major.
#[derive(clap::Args)]
#[command(rename_all = "verbatim", allow_negative_numbers = true)]
pub struct Call {
    /// The routine
    #[arg(short, long)]
    function: Function,
    /// The element type: h, bf16_r, s or d
    #[arg(short = 'r', long, value_parser = parse_type, default_value = "s")]
    precision: ElementType,
    /// The rows of C
    #[arg(short, long = "sizem", default_value_t = 128)]
    m: usize,
    /// The columns of C, or a vector's length
    #[arg(short, long = "sizen", default_value_t = 128)]
    n: usize,
    /// The length of the sums
    #[arg(short, long = "sizek", default_value_t = 128)]
    k: usize,
    #[arg(long = "transposeA", ignore_case = true, default_value = "N")]
    transpose_a: Transpose,
    #[arg(long = "transposeB", ignore_case = true, default_value = "N")]
    transpose_b: Transpose,
    #[arg(long, default_value_t = 1.0)]
    alpha: f64,
    #[arg(long, default_value_t = 0.0)]
    beta: f64,
    /// A leading dimension that is too small is raised
    #[arg(long)]
    lda: Option<isize>,
    #[arg(long)]
    ldb: Option<isize>,
    #[arg(long)]
    ldc: Option<isize>,
    /// Elements between the matrices of a batch [default: packed]
    #[arg(long)]
    stride_a: Option<isize>,
    #[arg(long)]
    stride_b: Option<isize>,
    #[arg(long)]
    stride_c: Option<isize>,
    #[arg(long, alias = "batch", default_value_t = 1)]
    batch_count: usize,
    #[arg(long, default_value_t = 1)]
    incx: isize,
    #[arg(long, default_value_t = 1)]
    incy: isize,
    /// The types of the _ex routines, which must agree
    #[arg(long, value_parser = parse_type)]
    a_type: Option<ElementType>,
    #[arg(long, value_parser = parse_type)]
    b_type: Option<ElementType>,
    #[arg(long, value_parser = parse_type)]
    c_type: Option<ElementType>,
    #[arg(long, value_parser = parse_type)]
    d_type: Option<ElementType>,
    #[arg(long, value_parser = parse_type)]
    compute_type: Option<ElementType>,
    /// Timed calls
    #[arg(short, long, default_value_t = SAMPLES)]
    iters: usize,
    /// 0 switches verification off, and 1 on
    #[arg(short = 'v', value_name = "0|1")]
    verification: Option<u8>,
    #[command(flatten)]
    ignored: Ignored,
    #[command(flatten)]
    common: Common,
}

/// Flags that change nothing here: the result replaces C, inputs are always random, results
/// always repeat, and the solver is chosen by Wavelane.
#[derive(clap::Args)]
#[command(rename_all = "verbatim")]
struct Ignored {
    #[arg(long, hide = true)]
    ldd: Option<String>,
    #[arg(long, hide = true)]
    stride_d: Option<String>,
    #[arg(short = 'j', long, hide = true)]
    cold_iters: Option<String>,
    #[arg(long, hide = true)]
    initialization: Option<String>,
    #[arg(long, hide = true)]
    algo: Option<String>,
    #[arg(long, hide = true)]
    solution_index: Option<String>,
    #[arg(long, hide = true)]
    flags: Option<String>,
    #[arg(long, alias = "workspace_size", hide = true)]
    workspace: Option<String>,
    #[arg(long, alias = "atomics_allowed", hide = true)]
    atomics_not_allowed: bool,
}

impl Call {
    pub fn run(&self) -> Result<bool> {
        match self.element()? {
            ElementType::F16 => self.run_as::<f16>(),
            ElementType::Bf16 => self.run_as::<bf16>(),
            ElementType::F32 => self.run_as::<f32>(),
            _ => self.run_as::<f64>(),
        }
    }

    fn element(&self) -> Result<ElementType> {
        if !matches!(self.function, Function::GemmEx | Function::GemmStridedBatchedEx) {
            return Ok(self.precision);
        }
        let [a, b, c, d] = [self.a_type, self.b_type, self.c_type, self.d_type]
            .map(|given| given.unwrap_or(self.precision));
        ensure!(
            [b, c, d] == [a; 3],
            "mixed element types are not supported: a is {a}, b {b}, c {c} and d {d}"
        );
        if let Some(compute) =
            self.compute_type.filter(|&compute| compute != a && compute != a.compute())
        {
            bail!("{a} is summed in {}, and not in {compute}", a.compute());
        }
        Ok(a)
    }

    fn run_as<T: Float + SummedInto<T>>(&self) -> Result<bool> {
        let run = self.common.with_switch(self.verification).open()?;
        let vectors = |routine| Vectors {
            routine,
            length: self.n,
            steps: [self.incx, self.incy],
            alpha: self.alpha,
            samples: self.iters,
        };
        run.publish(match self.function {
            Function::Gemm => self.gemm("gemm", false).run::<T>(&run),
            Function::GemmEx => self.gemm("gemm_ex", false).run::<T>(&run),
            Function::GemmStridedBatched => self.gemm("gemm_strided_batched", true).run::<T>(&run),
            Function::GemmStridedBatchedEx => {
                self.gemm("gemm_strided_batched_ex", true).run::<T>(&run)
            }
            Function::Axpy => vectors(Routine::Axpy).run::<T>(&run),
            Function::Dot => vectors(Routine::Dot).run::<T>(&run),
            Function::Nrm2 => vectors(Routine::Nrm2).run::<T>(&run),
        }?)
    }

    fn gemm(&self, op: &'static str, is_batched: bool) -> Gemm {
        let Self { m, n, k, alpha, beta, .. } = *self;
        let transposed =
            [self.transpose_a, self.transpose_b].map(|transpose| transpose != Transpose::N);
        let stored = |name,
                      [rows, columns]: [usize; 2],
                      is_transposed,
                      leading: Option<isize>,
                      between: Option<isize>| {
            let [rows, columns] = if is_transposed { [columns, rows] } else { [rows, columns] };
            let [tight, width] =
                [rows.max(1), columns].map(|size| isize::try_from(size).unwrap_or(isize::MAX));
            if let Some(given) = leading.filter(|&given| given < tight) {
                log::warn!("raising {name} from {given} to {tight}");
            }
            let leading = leading.map_or(tight, |given| given.max(tight));
            let batch = if is_batched { self.batch_count } else { 1 };
            Layout::strided(
                [batch, rows, columns],
                [between.unwrap_or(leading.saturating_mul(width)), 1, leading],
            )
        };
        let layouts = [
            stored("lda", [m, k], transposed[0], self.lda, self.stride_a),
            stored("ldb", [k, n], transposed[1], self.ldb, self.stride_b),
            stored("ldc", [m, n], false, self.ldc, self.stride_c),
        ];
        Gemm { op, layouts, transposed, is_batched, alpha, beta, samples: self.iters }
    }
}

pub fn demo(run: &Run, scale: Scale) -> Result<Report> {
    let side = match scale {
        Scale::Cpu => 1024,
        Scale::SmallGpu => 192,
        Scale::LargeGpu => 4096,
    };
    let gemm = Gemm {
        op: "gemm",
        layouts: [Layout::row_major([1, side, side]); 3],
        transposed: [false; 2],
        is_batched: false,
        alpha: 1.0,
        beta: 0.0,
        samples: SAMPLES,
    };
    if scale == Scale::Cpu { gemm.run::<f32>(run) } else { gemm.run::<bf16>(run) }
}
