//! rocblas-bench's flags, and the call that they describe.

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use wavelane_blas::classic::{
    Batching, Call, Function, Name, Number, Operation, Parameter, Role, Routine, Storage, Types,
    type_from_name,
};
use wavelane_blas::{Activation, Diagonal, Semiring, Side, Triangle, c64};
use wavelane_hal::ElementType;

use super::Job;
use super::gemm::Fusion;
use super::steering::Steering;
use crate::commands::SAMPLES;
use crate::run::{Common, Run};

const USUAL_SIZE: i64 = 128;
const USUAL_BAND: i64 = 32;
/// Even an empty member costs an address in a list, or a result.
const MOST_MEMBERS: i64 = 1 << 26;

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

fn semiring(text: &str) -> Result<Semiring, String> {
    letter(text, &[("0", Semiring::MinPlus), ("1", Semiring::PlusMin)])
}

/// `gemm_ex3` has names of its own for sums in f32.
fn compute_type(text: &str) -> Result<ElementType, String> {
    let is_composite =
        ["f32", "f8_f8_f32", "f8_bf8_f32", "bf8_f8_f32", "bf8_bf8_f32"].contains(&text);
    if is_composite { Ok(ElementType::F32) } else { type_from_name(text) }
}

fn size(text: &str) -> Result<i64, String> {
    let size: u64 = text.parse().map_err(|_| "expected a size: a whole number, zero or more")?;
    size.try_into().map_err(|_| "it is too large".to_owned())
}

fn batch(text: &str) -> Result<i64, String> {
    let count = Some(size(text)?).filter(|&count| count <= MOST_MEMBERS);
    count.ok_or_else(|| format!("the limit is {MOST_MEMBERS}"))
}

fn activation(text: &str) -> Result<Activation, String> {
    letter(
        text,
        &[("none", Activation::Identity), ("relu", Activation::Relu), ("gelu", Activation::Gelu)],
    )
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
    #[arg(long = "transposeA", alias = "transA", value_parser = operation, value_name = "N|T|C", default_value = "N")]
    transpose_a: Operation,
    #[arg(long = "transposeB", alias = "transB", value_parser = operation, value_name = "N|T|C", default_value = "N")]
    transpose_b: Operation,
    #[arg(long, value_parser = side, value_name = "L|R", default_value = "L")]
    side: Side,
    #[arg(long, value_parser = triangle, value_name = "U|L", default_value = "U")]
    uplo: Triangle,
    #[arg(long, value_parser = diagonal, value_name = "N|U", default_value = "N")]
    diag: Diagonal,
    /// geam_ex takes the least of the sums (0), or the sum of the minima (1)
    #[arg(long, value_parser = semiring, value_name = "0|1", default_value = "0")]
    geam_ex_op: Semiring,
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
    ldd: Option<i64>,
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
    stride_d: Option<i64>,
    #[arg(long)]
    stride_x: Option<i64>,
    #[arg(long)]
    stride_y: Option<i64>,
    #[arg(long, alias = "batch", value_parser = batch, default_value_t = 1)]
    batch_count: i64,
    /// Gives gemm_ex's D or trmm's C memory of its own, as a layout of its own also does
    #[arg(long, visible_alias = "c_noalias_d", value_parser = BoolishValueParser::new(), num_args = 0..=1, default_missing_value = "1", value_name = "0|1", hide_possible_values = true)]
    outofplace: Option<bool>,
    /// Adds a bias to each column of a GEMM's result
    #[arg(long, value_parser = BoolishValueParser::new(), num_args = 0..=1, default_missing_value = "1", value_name = "0|1", hide_possible_values = true)]
    bias_vector: Option<bool>,
    /// Applied last to a GEMM's result
    #[arg(long, value_parser = activation, value_name = "none|relu|gelu", default_value = "none")]
    activation_type: Activation,
    /// In place of -r. An _ex function takes these in the order of its types in C. In any other, a is
    /// the input, and only gemv's y (c) and the factors of scal and rot may differ
    #[arg(long, value_parser = type_from_name)]
    a_type: Option<ElementType>,
    #[arg(long, value_parser = type_from_name)]
    b_type: Option<ElementType>,
    #[arg(long, value_parser = type_from_name)]
    c_type: Option<ElementType>,
    #[arg(long, value_parser = type_from_name)]
    d_type: Option<ElementType>,
    #[arg(long, alias = "composite_compute_type", value_parser = compute_type)]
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
    /// 1 switches it on too
    #[arg(short, long, value_name = "0|1")]
    test: Option<u8>,
    #[command(flatten)]
    _steering: Steering,
    #[command(flatten)]
    common: Common,
}

impl Flags {
    pub fn run(&self) -> Result<bool> {
        let switch = self.test.filter(|&test| test != 0).or(self.verification);
        self.run_on(&self.common.with_switch(switch).open()?)
    }

    /// Follows the options of `run` instead of the call's own.
    pub fn run_on(&self, run: &Run) -> Result<bool> {
        let call = self.call()?;
        let has_own_layout = |[old, new]: [Name; 2]| {
            let strides_differ = call.members() > 1 && call[old].stride != call[new].stride;
            strides_differ || call[old].leading != call[new].leading
        };
        let job = Job {
            call,
            is_out_of_place: self.outofplace == Some(true)
                || self.function.separate_output().is_some_and(has_own_layout),
            fusion: Fusion {
                has_bias: self.bias_vector == Some(true),
                activation: self.activation_type,
            },
            workspace: self.workspace,
            samples: self.iters,
        };
        run.publish(job.run(run)?)
    }

    fn call(&self) -> Result<Call> {
        let (routine, types) = (self.function.routine(), self.types()?);
        let mut call = Call::new(self.function, types.input);
        (call.types, call.semiring) = (types, self.geam_ex_op);
        // Older logs give a triangle's side as m.
        let n = self.n.or(self.m.filter(|_| matches!(routine, Routine::Trmv | Routine::Trsv)));
        (call.m, call.n) = (self.m.unwrap_or(USUAL_SIZE), n.unwrap_or(USUAL_SIZE));
        (call.k, call.kl, call.ku, call.batch_count) = (self.k, self.kl, self.ku, self.batch_count);
        (call.trans_a, call.trans_b) = (self.transpose_a, self.transpose_b);
        (call.side, call.uplo, call.diag) = (self.side, self.uplo, self.diag);

        let given = match routine {
            Routine::Rot => [c64::new(0.6, 0.0), c64::new(0.8, 0.0)],
            _ => [c64::new(self.alpha, self.alphai), c64::new(self.beta, self.betai)],
        };
        let [alpha, beta] = [0, 1].map(|index| {
            let is_real = !self.function.factor_types(types)[index].is_complex();
            let rounded =
                |part| rounded(["alpha", "beta"][index], part, types.input.compute().real());
            let (re, im) = (rounded(given[index].re)?, rounded(given[index].im)?);
            anyhow::Ok(if is_real { Number::Real(re) } else { Number::Complex(c64::new(re, im)) })
        });
        (call.alpha, call.beta) = (alpha?, beta?);
        call.rotation = [-1.0, 0.5, -0.25, 0.75, 1.5];

        for name in self.function.arrays() {
            self.place(&mut call, name);
        }
        Ok(call)
    }

    fn types(&self) -> Result<Types> {
        let function = self.function;
        let flags = [self.a_type, self.b_type, self.c_type, self.d_type];
        let roles = function.parameters().into_iter().filter_map(|parameter| match parameter {
            Parameter::Type(role) if role != Role::Compute => Some(role),
            _ => None,
        });
        let roles = Vec::from_iter(roles);
        let (types, given, agree) = if roles.is_empty() {
            self.named_types(flags)
        } else {
            let usual = |role| match (function.routine(), role) {
                (Routine::Nrm2, Role::Output) => self.precision.real(),
                _ => self.precision,
            };
            let given = Vec::from_iter(
                roles.iter().zip(flags).map(|(&it, flag)| flag.unwrap_or(usual(it))),
            );
            let of = |role| roles.iter().position(|&other| other == role).map(|place| given[place]);
            let usual = function.usual_types(of(Role::Input).unwrap_or(self.precision));
            let types = Types {
                output: of(Role::Output).unwrap_or(usual.output),
                factor: of(Role::Factor).unwrap_or(usual.factor),
                ..usual
            };
            let agree = roles.iter().zip(&given).all(|(&role, &it)| types.of(role) == it);
            (types, given, agree)
        };

        let Types { input, output, factor, compute: usual } = types;
        let each = Vec::from_iter(('a'..).zip(given).map(|(letter, it)| format!("{letter} {it}")));
        ensure!(
            agree
                && function.takes(input, output)
                && [input, input.real(), usual].contains(&factor),
            "{function} does not take these element types: {}",
            each.join(", ").replacen("a ", "a is ", 1)
        );
        let compute = self.compute_type.unwrap_or(usual);
        let is_listed = |it: Types| (it.input, it.output, it.compute) == (input, output, compute);
        ensure!(
            [input, usual].contains(&compute) || function.types().any(is_listed),
            "{input} is summed in {usual}, and not in {compute}"
        );
        Ok(Types { compute, ..types })
    }

    /// For a function whose arrays have no types among its arguments: those, the flags' and whether the two agree.
    fn named_types(&self, flags: [Option<ElementType>; 4]) -> (Types, Vec<ElementType>, bool) {
        // trsm_ex has one type for all, and calls it its compute type.
        let only_type = self.compute_type.filter(|_| self.function.is_extended());
        let input = self.a_type.or(only_type).unwrap_or(self.precision);
        let given @ [_, b, c, d] = flags.map(|flag| flag.unwrap_or(input));
        let usual = self.function.usual_types(input);
        let are_factors = given.iter().all(|&it| it == input || it == input.real());
        let with_factor = |it: ElementType| Types { factor: it.compute(), ..usual };
        let (types, agree) = match self.function.routine() {
            Routine::Scal => (with_factor(b), are_factors),
            Routine::Rot => (with_factor(c), are_factors),
            Routine::Rotg => (usual, are_factors),
            Routine::Gemv => (Types { output: c, ..usual }, b == input && [input, c].contains(&d)),
            _ => (usual, given == [input; 4]),
        };
        (types, given.into(), agree)
    }

    fn place(&self, call: &mut Call, name: Name) {
        let (leading, stride) = match name {
            Name::A => (self.lda, self.stride_a),
            Name::B => (self.ldb, self.stride_b),
            Name::C if self.function.routine() == Routine::Trmm => {
                (self.ldc.or(Some(call[Name::B].leading)), self.stride_c.or(self.stride_b))
            }
            Name::C => (self.ldc, self.stride_c),
            Name::D => (self.ldd.or(Some(call[Name::C].leading)), self.stride_d.or(self.stride_c)),
            Name::X => (self.incx, self.stride_x),
            Name::Y => (self.incy, self.stride_y),
        };
        let shape = call.shape(name);
        let [rows, columns] =
            shape.stored().map(|size| i64::try_from(size.max(1)).unwrap_or(i64::MAX));
        let (leading, span) = if shape.has_columns() {
            if let Some(given) = leading.filter(|&given| given < rows) {
                log::warn!("raising ld{} from {given} to {rows}", name.letter());
            }
            let leading = leading.map_or(rows, |given| given.max(rows));
            (leading, leading.saturating_mul(columns))
        } else {
            let step = leading.filter(|_| shape.storage == Storage::Vector).unwrap_or(1);
            (step, step.saturating_abs().max(1).saturating_mul(rows))
        };
        call[name].leading = leading;
        call[name].stride =
            stride.filter(|_| self.function.batching == Batching::Strided).unwrap_or(span);
    }
}

/// A factor in the type of the sums. An integer loses its fraction, as in rocblas-bench.
fn rounded(name: &str, part: f64, compute: ElementType) -> Result<f64> {
    let (rounded, fits) = match compute {
        ElementType::F32 => (f64::from(part as f32), (part as f32).is_finite() == part.is_finite()),
        ElementType::I32 => (part.trunc(), part.trunc() == f64::from(part as i32)),
        _ => (part, true),
    };
    ensure!(fits, "{name} is {part:?}, which {compute} cannot hold");
    Ok(rounded)
}
