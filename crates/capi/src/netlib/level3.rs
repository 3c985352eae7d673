use wavelane_blas::classic::Operation;
use wavelane_blas::{
    Blas, Diagonal, Field, Matrices, Matrix, MatrixMut, Result, Side, SummedInto, Triangle, c32,
    c64,
};

use super::abi::{Arg, Diag, Hand, Trans, Uplo, export};
use super::call::{Applied, Call, Outcome};
use super::staging::Host;

/// A matrix's start and its leading dimension.
type Led<T> = (Arg<*mut T>, Arg<i32>);

unsafe fn combine<T: Field>(
    call: &Call,
    [a, b, c]: [Host<T, 2>; 3],
    routine: impl FnOnce(&Blas, Matrix<'_, T>, Matrix<'_, T>, MatrixMut<'_, T>) -> Result<()>,
) -> Outcome {
    let blas = call.blas()?;
    c.write(blas, |c| Ok(routine(blas, a.read(blas)?.view()?, b.read(blas)?.view()?, c)?))
}

unsafe fn gemm<T: Field + SummedInto<T>>(
    call: &Call,
    trans: [Arg<Trans>; 2],
    sizes: [Arg<i32>; 3],
    [alpha, beta]: [Arg<T>; 2],
    [a, b, c]: [Led<T>; 3],
) -> Outcome {
    let ([op_a, op_b], [m, n, k]) =
        (trans.map(|trans| call.op(trans)), sizes.map(|size| call.size(size)));
    let operands = [(a, op_a.stored([m, k])), (b, op_b.stored([k, n])), (c, [m, n])];
    let operands = operands.map(|((start, leading), shape)| call.matrix(start, shape, leading));
    combine(call, operands, |blas, a, b, c| blas.gemm(alpha.0, op_a.of(a), op_b.of(b), beta.0, c))
}

/// The square matrix on one side of some m × n ones.
fn beside<T, const N: usize>(
    call: &Call,
    side: Side,
    sizes: [Arg<i32>; 2],
    operands: [Led<T>; N],
) -> [Host<T, 2>; N] {
    let shape @ [m, n] = sizes.map(|size| call.size(size));
    let square = [if side == Side::Left { m } else { n }; 2];
    std::array::from_fn(|i| {
        call.matrix(operands[i].0, if i == 0 { square } else { shape }, operands[i].1)
    })
}

/// `flipped` is the one operation besides none that a complex routine takes.
unsafe fn rank_k<T: Field>(
    call: &Call,
    (uplo, trans, flipped): (Arg<Uplo>, Arg<Trans>, Operation),
    sizes: [Arg<i32>; 2],
    [a, b, c]: [Led<T>; 3],
    routine: impl FnOnce(
        &Blas,
        Triangle,
        Matrices<'_, T>,
        Matrices<'_, T>,
        MatrixMut<'_, T>,
    ) -> Result<()>,
) -> Outcome {
    let (triangle, op, [n, k]) =
        (call.triangle(uplo), call.op(trans), sizes.map(|size| call.size(size)));
    call.require(op == Operation::Plain || op == flipped || !T::TYPE.is_complex(), trans.1);
    let operands = [(a, op.stored([n, k])), (b, op.stored([n, k])), (c, [n, n])];
    let operands = operands.map(|((start, leading), shape)| call.matrix(start, shape, leading));
    combine(call, operands, |blas, a, b, c| routine(blas, triangle, op.of(a), op.of(b), c))
}

unsafe fn triangular<T: Field>(
    call: &Call,
    (side, uplo, trans, diag): (Arg<Hand>, Arg<Uplo>, Arg<Trans>, Arg<Diag>),
    sizes: [Arg<i32>; 2],
    operands: [Led<T>; 2],
    routine: impl FnOnce(
        &Blas,
        (Side, Triangle, Diagonal),
        Matrices<'_, T>,
        MatrixMut<'_, T>,
    ) -> Result<()>,
) -> Outcome {
    let op = call.op(trans);
    let choices = (call.side(side), op.half(call.triangle(uplo)), call.diagonal(diag));
    let [a, b] = beside(call, choices.0, sizes, operands);
    let blas = call.blas()?;
    b.write(blas, |b| Ok(routine(blas, choices, op.of(a.read(blas)?.view()?), b)?))
}

export!(matrix ["sgemm" f32, "dgemm" f64, "cgemm" c32, "zgemm" c64]
    (trans_a: Trans, trans_b: Trans, m: i32, n: i32, k: i32, alpha: T, a: *mut T, lda: i32,
        b: *mut T, ldb: i32, beta: T, c: *mut T, ldc: i32),
    |call| gemm(call, [trans_a, trans_b], [m, n, k], [alpha, beta], [(a, lda), (b, ldb), (c, ldc)]));

macro_rules! export_mirrored {
    ($product:ident $products:tt, $rank_k:ident $rank_ks:tt, $rank_2k:ident $rank_2ks:tt, $real:ty, $flipped:expr) => {
        export!(matrix $products
            (side: Hand, uplo: Uplo, m: i32, n: i32, alpha: T, a: *mut T, lda: i32, b: *mut T,
                ldb: i32, beta: T, c: *mut T, ldc: i32),
            |call| {
                let (side, triangle) = (call.side(side), call.triangle(uplo));
                let operands = beside(call, side, [m, n], [(a, lda), (b, ldb), (c, ldc)]);
                combine(call, operands, |blas, a, b, c| blas.$product(side, triangle, alpha.0, a, b, beta.0, c))
            });
        export!(matrix $rank_ks
            (uplo: Uplo, trans: Trans, n: i32, k: i32, alpha: $real, a: *mut T, lda: i32,
                beta: $real, c: *mut T, ldc: i32),
            |call| rank_k(call, (uplo, trans, $flipped), [n, k], [(a, lda), (a, lda), (c, ldc)],
                |blas, triangle, a, _, c| blas.$rank_k(triangle, alpha.0, a, beta.0, c)));
        export!(matrix $rank_2ks
            (uplo: Uplo, trans: Trans, n: i32, k: i32, alpha: T, a: *mut T, lda: i32, b: *mut T,
                ldb: i32, beta: $real, c: *mut T, ldc: i32),
            |call| rank_k(call, (uplo, trans, $flipped), [n, k], [(a, lda), (b, ldb), (c, ldc)],
                |blas, triangle, a, b, c| blas.$rank_2k(triangle, alpha.0, a, b, beta.0, c)));
    };
}

export_mirrored!(
    symm ["ssymm" f32, "dsymm" f64, "csymm" c32, "zsymm" c64],
    syrk ["ssyrk" f32, "dsyrk" f64, "csyrk" c32, "zsyrk" c64],
    syr2k ["ssyr2k" f32, "dsyr2k" f64, "csyr2k" c32, "zsyr2k" c64],
    T, Operation::Transposed
);

export_mirrored!(
    hemm ["chemm" c32, "zhemm" c64],
    herk ["cherk" c32, "zherk" c64],
    her2k ["cher2k" c32, "zher2k" c64],
    R, Operation::Adjoint
);

macro_rules! export_triangular {
    ($routine:ident $names:tt) => {
        export!(matrix $names
            (side: Hand, uplo: Uplo, trans: Trans, diag: Diag, m: i32, n: i32, alpha: T, a: *mut T,
                lda: i32, b: *mut T, ldb: i32),
            |call| triangular(call, (side, uplo, trans, diag), [m, n], [(a, lda), (b, ldb)],
                |blas, (side, half, diagonal), a, b| blas.$routine(side, half, diagonal, alpha.0, a, b)));
    };
}

export_triangular!(trmm ["strmm" f32, "dtrmm" f64, "ctrmm" c32, "ztrmm" c64]);
export_triangular!(trsm ["strsm" f32, "dtrsm" f64, "ctrsm" c32, "ztrsm" c64]);
