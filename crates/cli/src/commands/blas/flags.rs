//! rocblas-bench's flags, and the call that they describe.

use anyhow::{Result, ensure};
use wavelane_blas::classic::{
    Batching, Call, Function, Name, Number, Operation, Routine, Variant, type_from_name,
};
use wavelane_blas::{Diagonal, Side, Triangle, c64};
use wavelane_hal::ElementType;

use super::Job;
use crate::commands::SAMPLES;
use crate::run::{Common, Run};

const USUAL_SIZE: i64 = 128;
const USUAL_BAND: i64 = 32;

fn letter<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(text));
    let letters = || Vec::from_iter(choices.iter().map(|choice| choice.0)).join(" or ");
    found.map(|choice| choice.1).ok_or_else(|| format!("expected {}", letters()))
}

fn operation(text: &str) -> Result<Operation, String> {
    letter(
        text,
        &[("N", Operation::Plain), ("T", Operation::Transposed), ("C", Operation::Adjoint)],
    )
}

fn side(text: &str) -> Result<Side, String> {
    letter(text, &[("L", Side::Left), ("R", Side::Right)])
}

fn triangle(text: &str) -> Result<Triangle, String> {
    letter(text, &[("U", Triangle::Upper), ("L", Triangle::Lower)])
}

fn diagonal(text: &str) -> Result<Diagonal, String> {
    letter(text, &[("N", Diagonal::Stored), ("U", Diagonal::Unit)])
}

fn size(text: &str) -> Result<i64, String> {
    let size: u64 = text.parse().map_err(|_| "expected a size: a whole number, zero or more")?;
    size.try_into().map_err(|_| "it is too large".to_owned())
}

/// Matrices are column-major.
#[derive(clap::Args)]
#[command(rename_all = "verbatim", allow_negative_numbers = true)]
pub struct Flags {
    /// A routine such as axpy, tbsv or gemm_ex, or its _batched or _strided_batched form
    #[arg(short, long)]
    function: Function,
    /// The element type: h, bf16_r, s, d, c or z
    #[arg(short = 'r', long, value_parser = type_from_name, default_value = "s")]
    precision: ElementType,
    /// The rows [default: 128]
    #[arg(short, long = "sizem", value_parser = size)]
    m: Option<i64>,
    /// The columns, or a vector's length [default: 128]
    #[arg(short, long = "sizen", value_parser = size)]
    n: Option<i64>,
    /// The length of the sums, or a band's width
    #[arg(short, long = "sizek", value_parser = size, default_value_t = USUAL_SIZE)]
    k: i64,
    /// The diagonals below the main one
    #[arg(long, value_parser = size, default_value_t = USUAL_BAND)]
    kl: i64,
    /// The diagonals above the main one
    #[arg(long, value_parser = size, default_value_t = USUAL_BAND)]
    ku: i64,
    #[arg(long = "transposeA", value_parser = operation, value_name = "N|T|C", default_value = "N")]
    transpose_a: Operation,
    #[arg(long = "transposeB", value_parser = operation, value_name = "N|T|C", default_value = "N")]
    transpose_b: Operation,
    #[arg(long, value_parser = side, value_name = "L|R", default_value = "L")]
    side: Side,
    #[arg(long, value_parser = triangle, value_name = "U|L", default_value = "U")]
    uplo: Triangle,
    #[arg(long, value_parser = diagonal, value_name = "N|U", default_value = "N")]
    diag: Diagonal,
    #[arg(long, allow_hyphen_values = true, default_value_t = 1.0)]
    alpha: f64,
    /// The imaginary part of alpha
    #[arg(long, allow_hyphen_values = true, default_value_t = 0.0)]
    alphai: f64,
    #[arg(long, allow_hyphen_values = true, default_value_t = 0.0)]
    beta: f64,
    #[arg(long, allow_hyphen_values = true, default_value_t = 0.0)]
    betai: f64,
    /// A leading dimension that is too small is raised
    #[arg(long)]
    lda: Option<i64>,
    #[arg(long)]
    ldb: Option<i64>,
    #[arg(long)]
    ldc: Option<i64>,
    #[arg(long)]
    incx: Option<i64>,
    #[arg(long)]
    incy: Option<i64>,
    /// Elements between the members of a batch [default: packed]
    #[arg(long)]
    stride_a: Option<i64>,
    #[arg(long)]
    stride_b: Option<i64>,
    #[arg(long)]
    stride_c: Option<i64>,
    #[arg(long)]
    stride_x: Option<i64>,
    #[arg(long)]
    stride_y: Option<i64>,
    #[arg(long, alias = "batch", value_parser = size, default_value_t = 1)]
    batch_count: i64,
    /// The types of gemm_ex
    #[arg(long, value_parser = type_from_name)]
    a_type: Option<ElementType>,
    #[arg(long, value_parser = type_from_name)]
    b_type: Option<ElementType>,
    #[arg(long, value_parser = type_from_name)]
    c_type: Option<ElementType>,
    #[arg(long, value_parser = type_from_name)]
    d_type: Option<ElementType>,
    #[arg(long, value_parser = type_from_name)]
    compute_type: Option<ElementType>,
    /// The bytes of a fixed workspace, or 0 for one that grows
    #[arg(long, alias = "workspace_size", default_value_t = 0)]
    workspace: usize,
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

/// Flags that change nothing here: the result replaces the old output, inputs are always random,
/// results always repeat, and the solver is chosen by Wavelane.
#[derive(clap::Args)]
#[command(rename_all = "verbatim")]
struct Ignored {
    #[arg(long, hide = true, alias = "stride_d")]
    ldd: Option<String>,
    #[arg(short = 'j', long, hide = true)]
    cold_iters: Option<String>,
    #[arg(long, hide = true)]
    initialization: Option<String>,
    #[arg(long, hide = true, aliases = ["solution_index", "flags", "math_mode"])]
    algo: Option<String>,
    #[arg(long, hide = true, aliases = ["atomics_allowed", "outofplace"])]
    atomics_not_allowed: bool,
}

impl Flags {
    pub fn run(&self) -> Result<bool> {
        self.run_on(&self.common.with_switch(self.verification).open()?)
    }

    /// Follows the options of `run` instead of the call's own.
    pub fn run_on(&self, run: &Run) -> Result<bool> {
        run.publish(
            Job { call: self.call()?, workspace: self.workspace, samples: self.iters }.run(run)?,
        )
    }

    fn call(&self) -> Result<Call> {
        let (routine, [element, output]) = (self.function.routine(), self.types()?);
        let mut call = Call::new(self.function, element);
        // Older logs give a triangle's side as m.
        let n = self.n.or(self.m.filter(|_| matches!(routine, Routine::Trmv | Routine::Trsv)));
        (call.m, call.n) = (self.m.unwrap_or(USUAL_SIZE), n.unwrap_or(USUAL_SIZE));
        (call.k, call.kl, call.ku, call.batch_count) = (self.k, self.kl, self.ku, self.batch_count);
        (call.trans_a, call.trans_b, call.output) = (self.transpose_a, self.transpose_b, output);
        (call.side, call.uplo, call.diag) = (self.side, self.uplo, self.diag);

        let given = match routine {
            Routine::Rot => [c64::new(0.6, 0.0), c64::new(0.8, 0.0)],
            _ => [c64::new(self.alpha, self.alphai), c64::new(self.beta, self.betai)],
        };
        let rounded = |part: f64| match element.compute().real() {
            ElementType::F32 => f64::from(part as f32),
            ElementType::I32 => f64::from(part as i32),
            _ => part,
        };
        [call.alpha, call.beta] = [0, 1].map(|index| {
            let value = c64::new(rounded(given[index].re), rounded(given[index].im));
            let is_real = self.function.has_real_factors()[index] || !element.is_complex();
            if is_real { Number::Real(value.re) } else { Number::Complex(value) }
        });
        call.rotation = [-1.0, 0.5, -0.25, 0.75, 1.5];

        for name in self.function.arrays() {
            self.place(&mut call, name);
        }
        Ok(call)
    }

    /// Those of the inputs and of the output.
    fn types(&self) -> Result<[ElementType; 2]> {
        let [a, b, c, d] = [self.a_type, self.b_type, self.c_type, self.d_type].map(|given| {
            given.filter(|_| self.function.variant() == Variant::Extended).unwrap_or(self.precision)
        });
        ensure!(
            a == b && c == d && self.function.takes(a, c),
            "{} does not take these element types: a is {a}, b {b}, c {c} and d {d}",
            self.function
        );
        let compute = self.compute_type.unwrap_or(a);
        ensure!(
            compute == a || compute == a.compute(),
            "{a} is summed in {}, and not in {compute}",
            a.compute()
        );
        Ok([a, c])
    }

    fn place(&self, call: &mut Call, name: Name) {
        let (leading, stride) = match name {
            Name::A => (self.lda, self.stride_a),
            Name::B => (self.ldb, self.stride_b),
            Name::C | Name::D => (self.ldc, self.stride_c),
            Name::X => (self.incx, self.stride_x),
            Name::Y => (self.incy, self.stride_y),
        };
        let shape = call.shape(name);
        let [rows, columns] =
            shape.stored().map(|size| i64::try_from(size.max(1)).unwrap_or(i64::MAX));
        let (leading, span) = if shape.has_columns() {
            if let Some(given) = leading.filter(|&given| given < rows && name != Name::D) {
                log::warn!("raising ld{} from {given} to {rows}", name.letter());
            }
            let leading = leading.map_or(rows, |given| given.max(rows));
            (leading, leading.saturating_mul(columns))
        } else {
            let step = leading.filter(|_| matches!(name, Name::X | Name::Y)).unwrap_or(1);
            (step, step.saturating_abs().max(1).saturating_mul(rows))
        };
        call[name].leading = leading;
        call[name].stride =
            stride.filter(|_| self.function.batching == Batching::Strided).unwrap_or(span);
    }
}
