//! What a function of rocBLAS takes.

use wavelane_hal::ElementType;

/// An array among a function's parameters. `rotg` has a, b, c and s as A to D, and `rotmg` has d1,
/// d2, x1, y1 and the rotation as A, B, X, Y and C.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "they have rocBLAS's names")]
pub enum Name {
    A,
    B,
    C,
    D,
    X,
    Y,
}

impl Name {
    /// The letter, in lower case.
    pub fn letter(self) -> char {
        ['a', 'b', 'c', 'd', 'x', 'y'][self as usize]
    }
}

/// One argument in C.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the rest have rocBLAS's names")]
#[rustfmt::skip]
pub enum Parameter {
    TransA, TransB, Hand, Uplo, Diag, M, N, K, Kl, Ku, Alpha, Beta,
    Array(Name),
    /// A matrix's leading dimension, or a vector's increment.
    Leading(Name),
    Stride(Name),
    /// The members of a batch.
    Count,
    Type(Role),
    /// Where a reduction's results go.
    Results,
    /// The five numbers of `rotm`.
    Rotation, RotationStride,
    /// The operation of `geam_ex`.
    Semiring,
    // The rest only tell rocBLAS how to get the same result sooner.
    Algo, Solution, Flags, Inverse, InverseSize, InverseStride,
}

/// What has a type of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are the fields of `Types`")]
pub enum Role {
    Input,
    Output,
    Factor,
    Compute,
}

/// The types of a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Types {
    /// Of every array but the output.
    pub input: ElementType,
    /// Of C and D, of the y of `gemv`, or of a reduction's results.
    pub output: ElementType,
    /// Of alpha and beta, unless the routine has [real ones](super::Function::has_real_factors).
    pub factor: ElementType,
    /// The least precision of the sums.
    pub compute: ElementType,
}

impl Types {
    /// One of them.
    pub fn of(self, role: Role) -> ElementType {
        [self.input, self.output, self.factor, self.compute][role as usize]
    }
}

/// Each type's prefix, its name in logs, and its number in C.
pub(super) const DATATYPES: [(ElementType, &str, &str, i64); 10] = [
    (ElementType::F16, "h", "f16_r", 150),
    (ElementType::Bf16, "bf", "bf16_r", 168),
    (ElementType::F32, "s", "f32_r", 151),
    (ElementType::F64, "d", "f64_r", 152),
    (ElementType::C32, "c", "f32_c", 154),
    (ElementType::C64, "z", "f64_c", 155),
    (ElementType::I8, "i8", "i8_r", 160),
    (ElementType::I32, "i32", "i32_r", 162),
    (ElementType::F8E4M3Fnuz, "f8", "f8_r", 170),
    (ElementType::F8E5M2Fnuz, "bf8", "bf8_r", 171),
];

pub(super) fn type_prefix(element: ElementType) -> &'static str {
    DATATYPES.iter().find(|names| names.0 == element).map_or(element.name(), |names| names.1)
}

/// The name that rocBLAS's logs give a type, such as `f32_r`.
pub fn type_name(element: ElementType) -> &'static str {
    DATATYPES.iter().find(|names| names.0 == element).map_or(element.name(), |names| names.2)
}

/// The type that rocblas-bench calls so, such as `s` or `f32_r`. OCP's fp8 has only our names.
pub fn type_from_name(name: &str) -> Result<ElementType, String> {
    let all =
        || DATATYPES.iter().map(|names| names.0).chain([ElementType::F8E4M3, ElementType::F8E5M2]);
    let is_named = |&element: &ElementType| {
        [type_prefix(element), type_name(element)].iter().any(|it| it.eq_ignore_ascii_case(name))
    };
    all().find(is_named).ok_or_else(|| {
        format!("the types are h, s, d, c, z, {}", Vec::from_iter(all().map(type_name)).join(", "))
    })
}

/// The type that a `rocblas_datatype` stands for.
pub fn type_from_number(number: i64) -> Option<ElementType> {
    DATATYPES.iter().find(|names| names.3 == number).map(|names| names.0)
}
