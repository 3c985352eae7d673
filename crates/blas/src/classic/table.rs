//! rocBLAS's functions. The C symbols, their header, the logs and the command line all read this.

use wavelane_hal::ElementType::{
    self, Bf16, C32, C64, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F16, F32, F64, I8, I32,
};

use super::{Name, Parameter, Role, Routine, Types, Variant};

/// A function's types, and how its name spells them. `*` stands for the entry's name.
pub(super) type Row = (&'static str, Types);

/// Which of a function's forms C has, each also with 64-bit integers unless it says otherwise.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Forms {
    All,
    Only32Bits,
    /// No batch either.
    One,
    /// Only logs and the command line have it.
    Unexported,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub name: &'static str,
    pub routine: Routine,
    pub variant: Variant,
    pub rows: &'static [Row],
    /// A batch's count comes last, unless it is listed.
    pub parameters: &'static [Parameter],
    pub forms: Forms,
}

impl Entry {
    const fn only(self, forms: Forms) -> Self {
        Self { forms, ..self }
    }
}

const fn entry(
    name: &'static str,
    routine: Routine,
    variant: Variant,
    rows: &'static [Row],
    parameters: &'static [Parameter],
) -> Entry {
    Entry { name, routine, variant, rows, parameters, forms: Forms::All }
}

const fn all(name: &'static str, element: ElementType) -> Row {
    mixed(name, [element; 4])
}

const fn mixed(name: &'static str, [input, output, factor, compute]: [ElementType; 4]) -> Row {
    (name, Types { input, output, factor, compute })
}

/// An `_ex` function has one name for all of its types.
const fn ex(types: [ElementType; 4]) -> Row {
    mixed("*", types)
}

const S: Row = all("s*", F32);
const D: Row = all("d*", F64);
const C: Row = all("c*", C32);
const Z: Row = all("z*", C64);
const REAL: &[Row] = &[S, D];
const COMPLEX: &[Row] = &[C, Z];
const FIELDS: &[Row] = &[S, D, C, Z];
const WITH_HALF: &[Row] = &[S, D, C, Z, all("h*", F16)];
const UNCONJUGATED: &[Row] = &[S, D, all("c*u", C32), all("z*u", C64)];
const REAL_FACTORS: &[Row] =
    &[S, D, C, Z, mixed("cs*", [C32, C32, F32, C32]), mixed("zd*", [C64, C64, F64, C64])];
const SIZES: &[Row] =
    &[S, D, mixed("sc*", [C32, F32, C32, C32]), mixed("dz*", [C64, F64, C64, C64])];
const AMAX: &[Row] =
    &[all("isamax", F32), all("idamax", F64), all("icamax", C32), all("izamax", C64)];
const AMIN: &[Row] =
    &[all("isamin", F32), all("idamin", F64), all("icamin", C32), all("izamin", C64)];
#[rustfmt::skip]
const DOT: &[Row] = &[
    S, D, all("c*u", C32), all("z*u", C64), all("h*", F16), all("bf*", Bf16),
];
#[rustfmt::skip]
const GEMV: &[Row] = &[
    S, D, C, Z,
    mixed("hsh*", [F16, F16, F32, F32]), mixed("hss*", [F16, F32, F32, F32]),
    mixed("tst*", [Bf16, Bf16, F32, F32]), mixed("tss*", [Bf16, F32, F32, F32]),
];

const EX: [Row; 4] = [ex([F32; 4]), ex([F64; 4]), ex([C32; 4]), ex([C64; 4])];
const HALVES: [Row; 2] = [ex([F16, F16, F16, F32]), ex([Bf16, Bf16, Bf16, F32])];
const WIDE_FACTORS: [Row; 2] = [ex([F16, F16, F32, F32]), ex([Bf16, Bf16, F32, F32])];
const BY_REALS: [Row; 2] = [ex([C32, C32, F32, C32]), ex([C64, C64, F64, C64])];
#[rustfmt::skip]
const AXPY_EX: &[Row] = &[
    EX[0], EX[1], EX[2], EX[3], WIDE_FACTORS[0], WIDE_FACTORS[1], HALVES[0], HALVES[1], ex([F16; 4]),
];
#[rustfmt::skip]
const SCAL_EX: &[Row] = &[
    EX[0], EX[1], EX[2], EX[3], WIDE_FACTORS[0], WIDE_FACTORS[1], HALVES[0], HALVES[1], ex([F16; 4]),
    BY_REALS[0], BY_REALS[1],
];
const ROT_EX: &[Row] =
    &[EX[0], EX[1], EX[2], EX[3], HALVES[0], HALVES[1], BY_REALS[0], BY_REALS[1]];
const DOT_EX: &[Row] =
    &[EX[0], EX[1], EX[2], EX[3], HALVES[0], HALVES[1], ex([F16; 4]), ex([F32, F64, F64, F64])];
const NRM2_EX: &[Row] =
    &[EX[0], EX[1], ex([C32, F32, F32, F32]), ex([C64, F64, F64, F64]), HALVES[0], HALVES[1]];
#[rustfmt::skip]
const GEMM_EX: &[Row] = &[
    EX[0], EX[1], EX[2], EX[3], WIDE_FACTORS[0], WIDE_FACTORS[1], ex([F16; 4]),
    ex([F16, F32, F32, F32]), ex([Bf16, F32, F32, F32]), ex([I8, I32, I32, I32]),
];
const fn widened(input: ElementType, output: ElementType) -> Row {
    ex([input, output, F32, F32])
}
#[rustfmt::skip]
const GEMM_EX3: &[Row] = &[
    widened(F8E4M3Fnuz, F32), widened(F8E4M3Fnuz, F16), widened(F8E4M3Fnuz, Bf16),
    widened(F8E5M2Fnuz, F32), widened(F8E5M2Fnuz, F16), widened(F8E5M2Fnuz, Bf16),
    widened(F8E4M3, F32), widened(F8E4M3, F16), widened(F8E4M3, Bf16),
    widened(F8E5M2, F32), widened(F8E5M2, F16), widened(F8E5M2, Bf16),
];
const GEAM_EX: &[Row] = &[EX[0], EX[1], ex([F16; 4])];

#[rustfmt::skip]
pub(super) static TABLE: &[Entry] = {
    use Forms::*;
    use Parameter::*;
    use Routine::*;
    use Variant::*;
    const A: Parameter = Array(Name::A);
    const B: Parameter = Array(Name::B);
    const C: Parameter = Array(Name::C);
    const D: Parameter = Array(Name::D);
    const X: Parameter = Array(Name::X);
    const Y: Parameter = Array(Name::Y);
    const FACTOR: Parameter = Type(Role::Factor);
    const OUTPUT: Parameter = Type(Role::Output);
    const COMPUTE: Parameter = Type(Role::Compute);
    &[
        entry("axpy", Axpy, Plain, WITH_HALF, &[N, Alpha, X, Y]),
        entry("axpby", Axpby, Plain, FIELDS, &[N, Alpha, X, Beta, Y]).only(Unexported),
        entry("scal", Scal, Plain, REAL_FACTORS, &[N, Alpha, X]),
        entry("copy", Copy, Plain, FIELDS, &[N, X, Y]),
        entry("swap", Swap, Plain, FIELDS, &[N, X, Y]),
        entry("rot", Rot, Plain, REAL_FACTORS, &[N, X, Y, Alpha, Beta]),
        entry("rotm", Rotm, Plain, REAL, &[N, X, Y, Rotation]),
        entry("rotg", Rotg, Plain, FIELDS, &[A, B, C, D]),
        entry("rotmg", Rotmg, Plain, REAL, &[A, B, X, Y, C]),
        entry("dot", Dot, Plain, DOT, &[N, X, Y, Count, Results]),
        entry("dotc", Dot, Conjugated, COMPLEX, &[N, X, Y, Count, Results]),
        entry("asum", Asum, Plain, SIZES, &[N, X, Count, Results]),
        entry("nrm2", Nrm2, Plain, SIZES, &[N, X, Count, Results]),
        entry("iamax", Iamax, Plain, AMAX, &[N, X, Count, Results]),
        entry("iamin", Iamin, Plain, AMIN, &[N, X, Count, Results]),

        entry("gemv", Gemv, Plain, GEMV, &[TransA, M, N, Alpha, A, X, Beta, Y]),
        entry("gbmv", Gemv, Band, FIELDS, &[TransA, M, N, Kl, Ku, Alpha, A, X, Beta, Y]),
        entry("symv", Symv, Plain, FIELDS, &[Uplo, N, Alpha, A, X, Beta, Y]),
        entry("sbmv", Symv, Band, REAL, &[Uplo, N, K, Alpha, A, X, Beta, Y]),
        entry("spmv", Symv, Packed, REAL, &[Uplo, N, Alpha, A, X, Beta, Y]),
        entry("hemv", Hemv, Plain, COMPLEX, &[Uplo, N, Alpha, A, X, Beta, Y]),
        entry("hbmv", Hemv, Band, COMPLEX, &[Uplo, N, K, Alpha, A, X, Beta, Y]),
        entry("hpmv", Hemv, Packed, COMPLEX, &[Uplo, N, Alpha, A, X, Beta, Y]),
        entry("trmv", Trmv, Plain, FIELDS, &[Uplo, TransA, Diag, N, A, X]),
        entry("tbmv", Trmv, Band, FIELDS, &[Uplo, TransA, Diag, N, K, A, X]),
        entry("tpmv", Trmv, Packed, FIELDS, &[Uplo, TransA, Diag, N, A, X]),
        entry("trsv", Trsv, Plain, FIELDS, &[Uplo, TransA, Diag, N, A, X]),
        entry("tbsv", Trsv, Band, FIELDS, &[Uplo, TransA, Diag, N, K, A, X]),
        entry("tpsv", Trsv, Packed, FIELDS, &[Uplo, TransA, Diag, N, A, X]),
        entry("ger", Ger, Plain, UNCONJUGATED, &[M, N, Alpha, X, Y, A]),
        entry("gerc", Ger, Conjugated, COMPLEX, &[M, N, Alpha, X, Y, A]),
        entry("syr", Syr, Plain, FIELDS, &[Uplo, N, Alpha, X, A]),
        entry("spr", Syr, Packed, FIELDS, &[Uplo, N, Alpha, X, A]),
        entry("her", Her, Plain, COMPLEX, &[Uplo, N, Alpha, X, A]),
        entry("hpr", Her, Packed, COMPLEX, &[Uplo, N, Alpha, X, A]),
        entry("syr2", Syr2, Plain, FIELDS, &[Uplo, N, Alpha, X, Y, A]),
        entry("spr2", Syr2, Packed, REAL, &[Uplo, N, Alpha, X, Y, A]),
        entry("her2", Her2, Plain, COMPLEX, &[Uplo, N, Alpha, X, Y, A]),
        entry("hpr2", Her2, Packed, COMPLEX, &[Uplo, N, Alpha, X, Y, A]),

        entry("gemm", Gemm, Plain, WITH_HALF, &[TransA, TransB, M, N, K, Alpha, A, B, Beta, C]),
        entry("gemmt", Gemmt, Plain, FIELDS, &[Uplo, TransA, TransB, N, K, Alpha, A, B, Beta, C]),
        entry("symm", Symm, Plain, FIELDS, &[Hand, Uplo, M, N, Alpha, A, B, Beta, C]),
        entry("hemm", Hemm, Plain, COMPLEX, &[Hand, Uplo, M, N, Alpha, A, B, Beta, C]),
        entry("syrk", Syrk, Plain, FIELDS, &[Uplo, TransA, N, K, Alpha, A, Beta, C]),
        entry("herk", Herk, Plain, COMPLEX, &[Uplo, TransA, N, K, Alpha, A, Beta, C]),
        entry("syr2k", Syr2k, Plain, FIELDS, &[Uplo, TransA, N, K, Alpha, A, B, Beta, C]),
        entry("her2k", Her2k, Plain, COMPLEX, &[Uplo, TransA, N, K, Alpha, A, B, Beta, C]),
        entry("syrkx", Syrkx, Plain, FIELDS, &[Uplo, TransA, N, K, Alpha, A, B, Beta, C]),
        entry("herkx", Herkx, Plain, COMPLEX, &[Uplo, TransA, N, K, Alpha, A, B, Beta, C]),
        entry("trmm", Trmm, Plain, FIELDS, &[Hand, Uplo, TransA, Diag, M, N, Alpha, A, B, C]),
        entry("trsm", Trsm, Plain, FIELDS, &[Hand, Uplo, TransA, Diag, M, N, Alpha, A, B]),
        entry("trtri", Trtri, Plain, FIELDS, &[Uplo, Diag, N, A, B]).only(Only32Bits),
        entry("geam", Geam, Plain, FIELDS, &[TransA, TransB, M, N, Alpha, A, Beta, B, C]),
        entry("dgmm", Dgmm, Plain, FIELDS, &[Hand, M, N, A, X, C]),

        entry("axpy_ex", Axpy, Plain, AXPY_EX, &[N, Alpha, FACTOR, X, Y, Count, COMPUTE]),
        entry("scal_ex", Scal, Plain, SCAL_EX, &[N, Alpha, FACTOR, X, Count, COMPUTE]),
        entry("rot_ex", Rot, Plain, ROT_EX, &[N, X, Y, Alpha, Beta, FACTOR, Count, COMPUTE]),
        entry("dot_ex", Dot, Plain, DOT_EX, &[N, X, Y, Count, Results, OUTPUT, COMPUTE]),
        entry("dotc_ex", Dot, Conjugated, DOT_EX, &[N, X, Y, Count, Results, OUTPUT, COMPUTE]),
        entry("nrm2_ex", Nrm2, Plain, NRM2_EX, &[N, X, Count, Results, OUTPUT, COMPUTE]),
        entry("gemm_ex", Gemm, Plain, GEMM_EX,
            &[TransA, TransB, M, N, K, Alpha, A, B, Beta, C, D, Count, COMPUTE, Algo, Solution, Flags]),
        entry("gemm_ex3", Gemm, Plain, GEMM_EX3,
            &[TransA, TransB, M, N, K, Alpha, A, B, Beta, C, D, Count, COMPUTE, Algo, Solution, Flags])
            .only(Unexported),
        entry("geam_ex", MinProduct, Plain, GEAM_EX,
            &[TransA, TransB, M, N, K, Alpha, A, B, Beta, C, D, Count, COMPUTE, Semiring]).only(One),
        entry("trsm_ex", Trsm, Plain, &EX,
            &[Hand, Uplo, TransA, Diag, M, N, Alpha, A, B, Count, Inverse, InverseSize, COMPUTE])
            .only(Only32Bits),
        entry("trsv_ex", Trsv, Plain, &EX, &[Uplo, TransA, Diag, N, A, X, Count, COMPUTE])
            .only(Unexported),
    ]
};
