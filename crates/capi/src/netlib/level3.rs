use wavelane_blas::classic::Operation;
use wavelane_blas::classic::host::level3::{self, Triangular};
use wavelane_blas::classic::host::{Action, Band, Block, Product, level2};
use wavelane_blas::{
    Blas, Field, Matrices, Matrix, MatrixMut, Result, Side, SummedInto, Triangle, c32, c64,
};

use super::abi::{Arg, Diag, Hand, Trans, Uplo, export};
use super::call::{Applied, Call, Outcome};
use super::staging::Host;

/// A matrix's start and its leading dimension.
type Led<T> = (Arg<*mut T>, Arg<i32>);

#[inline(always)]
unsafe fn combine<T: Field>(
    call: &Call,
    [a, b, c]: [Host<T, 2>; 3],
    routine: impl FnOnce(&Blas, Matrix<'_, T>, Matrix<'_, T>, MatrixMut<'_, T>) -> Result<()>,
) -> Outcome {
    let blas = call.blas()?;
    c.write(blas, |c| Ok(routine(blas, a.read(blas)?.view()?, b.read(blas)?.view()?, c)?))
}

/// Whether the work for this output takes no threads. A matrix times a vector takes them sooner.
#[inline(always)]
fn is_small([rows, columns]: [usize; 2], work: usize) -> bool {
    work < 2 * if rows.min(columns) == 1 { level2::SMALLEST_TASK } else { level3::SMALLEST_TASK }
}

/// The product as a kernel takes it, for a direct call.
#[inline(always)]
fn direct<T: Field>(
    call: &Call,
    (shape, part): ([usize; 3], Option<Triangle>),
    [alpha, beta]: [T; 2],
    [a, b, c]: [Block<T>; 3],
) -> Option<Product<T>> {
    let band = part.map_or(Band::WHOLE, |triangle| Band::WHOLE.half(triangle));
    let product = Product { shape, alpha, beta, a, b, c, band };
    call.is_direct::<T>(product.is_taken() && is_small([shape[0], shape[1]], product.work()))
        .then_some(product)
}

/// With a `part`, it is `gemmtr`.
#[inline(always)]
unsafe fn gemm<T: Field + SummedInto<T>>(
    call: &Call,
    (part, [trans_a, trans_b]): (Option<Triangle>, [Arg<Trans>; 2]),
    [m, n, k]: [Arg<i32>; 3],
    [alpha, beta]: [Arg<T>; 2],
    [a, b, c]: [Led<T>; 3],
) -> Outcome {
    let ([op_a, op_b], [m, n, k]) =
        ([call.op(trans_a), call.op(trans_b)], [call.size(m), call.size(n), call.size(k)]);
    let (a, b, c) = (
        led(call, a, op_a.stored([m, k])),
        led(call, b, op_b.stored([k, n])),
        led(call, c, [m, n]),
    );
    let blocks = [op_a.of_real(&a), op_b.of_real(&b), c.block()];
    if const { !T::TYPE.is_complex() }
        && let Some(product) = direct(call, ([m, n, k], part), [alpha.0, beta.0], blocks)
    {
        level3::product(product);
        return Ok(());
    }
    combine(call, [a, b, c], |blas, a, b, c| match part {
        None => blas.gemm(alpha.0, op_a.of(a), op_b.of(b), beta.0, c),
        Some(half) => blas.gemmt(half, alpha.0, op_a.of(a), op_b.of(b), beta.0, c),
    })
}

#[inline(always)]
fn led<T>(call: &Call, (start, leading): Led<T>, shape: [usize; 2]) -> Host<T, 2> {
    call.matrix(start, shape, leading)
}

/// The square matrix on one side of an m × n one, and the latter's shape.
#[inline(always)]
fn beside<T>(
    call: &Call,
    side: Side,
    [m, n]: [Arg<i32>; 2],
    a: Led<T>,
) -> (Host<T, 2>, [usize; 2]) {
    let [m, n] = [call.size(m), call.size(n)];
    (led(call, a, [if side == Side::Left { m } else { n }; 2]), [m, n])
}

#[inline(always)]
unsafe fn mirrored<T: Field>(
    call: &Call,
    (side, triangle): (Side, Triangle),
    (sizes, factors): ([Arg<i32>; 2], [T; 2]),
    [a, b, c]: [Led<T>; 3],
    routine: impl FnOnce(&Blas, Matrix<'_, T>, Matrix<'_, T>, MatrixMut<'_, T>) -> Result<()>,
) -> Outcome {
    let (a, shape @ [m, n]) = beside(call, side, sizes, a);
    let (b, c) = (led(call, b, shape), led(call, c, shape));
    let (depth, left, right) = if side == Side::Left { (m, &a, &b) } else { (n, &b, &a) };
    let blocks = [left.block(), right.block(), c.block()];
    if const { !T::TYPE.is_complex() }
        && let Some(product) = direct(call, ([m, n, depth], None), factors, blocks)
    {
        level3::symmetric_product(side, triangle, &product);
        return Ok(());
    }
    combine(call, [a, b, c], routine)
}

/// `flipped` is the one operation besides none that a complex routine takes. With a `b`, it is an
/// update of rank 2k.
#[inline(always)]
unsafe fn rank_k<T: Field>(
    call: &Call,
    (uplo, trans, flipped): (Arg<Uplo>, Arg<Trans>, Operation),
    ([n, k], factors): ([Arg<i32>; 2], [T; 2]),
    (a, b, c): (Led<T>, Option<Led<T>>, Led<T>),
    routine: impl FnOnce(
        &Blas,
        Triangle,
        Matrices<'_, T>,
        Matrices<'_, T>,
        MatrixMut<'_, T>,
    ) -> Result<()>,
) -> Outcome {
    let (triangle, op, [n, k]) =
        (call.triangle(uplo), call.op(trans), [call.size(n), call.size(k)]);
    call.require(op == Operation::Plain || op == flipped || !T::TYPE.is_complex(), trans.1);
    let (is_rank_two, stored) = (b.is_some(), op.stored([n, k]));
    let (a, b, c) = (led(call, a, stored), led(call, b.unwrap_or(a), stored), led(call, c, [n, n]));
    let blocks = [op.of_real(&a), op.of_real(&b).t(), c.block()];
    if const { !T::TYPE.is_complex() }
        && let Some(product) = direct(call, ([n, n, k], Some(triangle)), factors, blocks)
    {
        product.run_alone();
        if is_rank_two {
            Product { a: product.b.t(), b: product.a.t(), beta: T::ONE, ..product }.run_alone();
        }
        return Ok(());
    }
    combine(call, [a, b, c], |blas, a, b, c| routine(blas, triangle, op.of(a), op.of(b), c))
}

#[inline(always)]
unsafe fn triangular<T: Field>(
    call: &Call,
    (action, alpha): (Action, Arg<T>),
    (side, uplo, trans, diag): (Arg<Hand>, Arg<Uplo>, Arg<Trans>, Arg<Diag>),
    sizes: [Arg<i32>; 2],
    [a, b]: [Led<T>; 2],
) -> Outcome {
    let (op, side, diagonal) = (call.op(trans), call.side(side), call.diagonal(diag));
    let (half, (a, shape)) = (op.half(call.triangle(uplo)), beside(call, side, sizes, a));
    let b = led(call, b, shape);
    let whole = Triangular::new(
        (action, side),
        (op.of_real(&a), half, diagonal),
        alpha.0,
        (b.block(), shape),
    );
    if const { !T::TYPE.is_complex() }
        && call.is_direct::<T>(whole.is_taken() && is_small(shape, whole.work()))
    {
        whole.run();
        return Ok(());
    }
    let blas = call.blas()?;
    b.write(blas, |b| {
        let staged = a.read(blas)?;
        let a = op.of(staged.view()?);
        Ok(match action {
            Action::Multiply => blas.trmm(side, half, diagonal, alpha.0, a, b),
            Action::Solve => blas.trsm(side, half, diagonal, alpha.0, a, b),
        }?)
    })
}

export!(matrix ["sgemm" f32, "dgemm" f64, "cgemm" c32, "zgemm" c64]
    (trans_a: Trans, trans_b: Trans, m: i32, n: i32, k: i32, alpha: T, a: *mut T, lda: i32,
        b: *mut T, ldb: i32, beta: T, c: *mut T, ldc: i32),
    |call| gemm(call, (None, [trans_a, trans_b]), [m, n, k], [alpha, beta], [(a, lda), (b, ldb), (c, ldc)]));

// OpenBLAS has it under both names.
export!(matrix ["sgemmtr" f32, "dgemmtr" f64, "cgemmtr" c32, "zgemmtr" c64,
        "sgemmt" f32, "dgemmt" f64, "cgemmt" c32, "zgemmt" c64]
    (uplo: Uplo, trans_a: Trans, trans_b: Trans, n: i32, k: i32, alpha: T, a: *mut T, lda: i32,
        b: *mut T, ldb: i32, beta: T, c: *mut T, ldc: i32),
    |call| gemm(call, (Some(call.triangle(uplo)), [trans_a, trans_b]), [n, n, k], [alpha, beta],
        [(a, lda), (b, ldb), (c, ldc)]));

macro_rules! export_mirrored {
    ($product:ident $products:tt, $rank_k:ident $rank_ks:tt, $rank_2k:ident $rank_2ks:tt, $real:ty, $flipped:expr) => {
        export!(matrix $products
            (side: Hand, uplo: Uplo, m: i32, n: i32, alpha: T, a: *mut T, lda: i32, b: *mut T,
                ldb: i32, beta: T, c: *mut T, ldc: i32),
            |call| {
                let (side, triangle) = (call.side(side), call.triangle(uplo));
                mirrored(call, (side, triangle), ([m, n], [alpha.0, beta.0]), [(a, lda), (b, ldb), (c, ldc)],
                    |blas, a, b, c| blas.$product(side, triangle, alpha.0, a, b, beta.0, c))
            });
        export!(matrix $rank_ks
            (uplo: Uplo, trans: Trans, n: i32, k: i32, alpha: $real, a: *mut T, lda: i32,
                beta: $real, c: *mut T, ldc: i32),
            |call| rank_k(call, (uplo, trans, $flipped), ([n, k], [alpha.0.into(), beta.0.into()]),
                ((a, lda), None, (c, ldc)),
                |blas, triangle, a, _, c| blas.$rank_k(triangle, alpha.0, a, beta.0, c)));
        export!(matrix $rank_2ks
            (uplo: Uplo, trans: Trans, n: i32, k: i32, alpha: T, a: *mut T, lda: i32, b: *mut T,
                ldb: i32, beta: $real, c: *mut T, ldc: i32),
            |call| rank_k(call, (uplo, trans, $flipped), ([n, k], [alpha.0, beta.0.into()]),
                ((a, lda), Some((b, ldb)), (c, ldc)),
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
    ($action:ident $names:tt) => {
        export!(matrix $names
            (side: Hand, uplo: Uplo, trans: Trans, diag: Diag, m: i32, n: i32, alpha: T, a: *mut T,
                lda: i32, b: *mut T, ldb: i32),
            |call| triangular(call, (Action::$action, alpha), (side, uplo, trans, diag), [m, n],
                [(a, lda), (b, ldb)]));
    };
}

export_triangular!(Multiply ["strmm" f32, "dtrmm" f64, "ctrmm" c32, "ztrmm" c64]);
export_triangular!(Solve ["strsm" f32, "dtrsm" f64, "ctrsm" c32, "ztrsm" c64]);
