use wavelane_blas::classic::Operation;
use wavelane_blas::classic::host::{Action, Columns, Line, level2};
use wavelane_blas::hal::Mutability;
use wavelane_blas::{
    Blas, Conjugate, Element, Field, Layout, Result, Stored, StoredMut, Triangle, Vector,
    VectorMut, View, c32, c64,
};

use super::abi::{Arg, Diag, Trans, Uplo, export};
use super::call::{Applied, Call, Outcome};
use super::staging::Host;

type Stepped<T> = (Arg<*mut T>, Arg<i32>);

#[derive(Clone, Copy)]
enum Storage {
    Full,
    Band { rows: usize, above: usize },
    Packed(Triangle),
}

/// A matrix argument. In row-major order, band and packed storage hold the transpose.
struct Matrix<T> {
    host: Host<T, 2>,
    shape: [usize; 2],
    storage: Storage,
    is_transposed: bool,
}

impl<T: Field> Matrix<T> {
    #[inline(always)]
    fn full(call: &Call, shape: [usize; 2], (a, lda): Stepped<T>) -> Self {
        Self {
            host: call.matrix(a, shape, lda),
            shape,
            storage: Storage::Full,
            is_transposed: false,
        }
    }

    #[inline(always)]
    fn band(
        call: &Call,
        shape @ [m, n]: [usize; 2],
        [below, above]: [usize; 2],
        (a, lda): Stepped<T>,
    ) -> Self {
        let is_transposed = call.is_row_major;
        let (columns, storage) = if is_transposed {
            (m, Storage::Band { rows: n, above: below })
        } else {
            (n, Storage::Band { rows: m, above })
        };
        Self {
            host: call.columns(a, [below + above + 1, columns], lda),
            shape,
            storage,
            is_transposed,
        }
    }

    #[inline(always)]
    fn square(call: &Call, n: Arg<i32>, a: Stepped<T>) -> Self {
        Self::full(call, [call.size(n); 2], a)
    }

    #[inline(always)]
    fn half_band(call: &Call, uplo: Arg<Uplo>, n: Arg<i32>, k: Arg<i32>, a: Stepped<T>) -> Self {
        let reach = if call.triangle(uplo) == Triangle::Lower {
            [call.size(k), 0]
        } else {
            [0, call.size(k)]
        };
        Self::band(call, [call.size(n); 2], reach, a)
    }

    #[inline(always)]
    fn packed(call: &Call, uplo: Arg<Uplo>, n: Arg<i32>, a: Arg<*mut T>) -> Self {
        let (n, triangle, is_transposed) = (call.size(n), call.triangle(uplo), call.is_row_major);
        let len = n * (n + 1) / 2;
        let host = Host::matrix(a.0, [1, len], [len as isize, 1]);
        Self {
            host,
            shape: [n; 2],
            storage: Storage::Packed(if is_transposed { triangle.t() } else { triangle }),
            is_transposed,
        }
    }

    /// The matrix as a kernel takes it, for a direct call.
    #[inline(always)]
    fn direct(&self, call: &Call) -> Option<Columns<T>> {
        let Layout { shape: [rows, columns], strides, .. } = self.host.layout;
        let full = Columns::full(self.host.start, [rows, columns], strides[1]);
        let stored = match self.storage {
            Storage::Full if call.is_row_major => {
                Columns::full(self.host.start, [columns, rows], strides[0])
            }
            Storage::Full => full,
            Storage::Band { rows, above } => full.band(rows, above),
            Storage::Packed(triangle) => Columns::packed(self.host.start, self.shape[0], triangle),
        };
        let is_small =
            (1..2 * level2::SMALLEST_TASK).contains(&stored.elements()) && stored.has_short_sums();
        call.is_direct::<T>(is_small).then(|| if call.is_row_major { stored.t() } else { stored })
    }

    fn stored<'a, M: Mutability>(&self, view: View<'a, T, 2, M>) -> Outcome<Stored<'a, T, M>> {
        let stored = match self.storage {
            Storage::Full => view.into(),
            Storage::Band { rows, above } => Stored::band(view, rows, above)?,
            Storage::Packed(triangle) => Stored::packed(view, self.shape[0], triangle)?,
        };
        Ok(if self.is_transposed { stored.t() } else { stored })
    }
}

#[inline(always)]
fn operated<T: Field>(op: Operation, a: Columns<T>) -> Columns<T> {
    if op == Operation::Plain { a } else { a.t() }
}

#[inline(always)]
unsafe fn multiply<T: Field>(
    call: &Call,
    a: Matrix<T>,
    [rows, columns]: [usize; 2],
    [(x, incx), (y, incy)]: [Stepped<T>; 2],
    kernel: impl FnOnce(Columns<T>, Line<T>, Line<T>),
    routine: impl FnOnce(&Blas, Stored<'_, T>, Vector<'_, T>, VectorMut<'_, T>) -> Result<()>,
) -> Outcome {
    let (x, y) = (call.vector(x, columns, incx), call.vector(y, rows, incy));
    if const { !T::TYPE.is_complex() }
        && let Some(a) = a.direct(call)
    {
        kernel(a, x.line(), y.line());
        return Ok(());
    }
    let blas = call.blas()?;
    // Unlike GEMM, these leave y unscaled when the matrix is empty.
    if a.shape.contains(&0) {
        return Ok(());
    }
    y.write(blas, |y| {
        Ok(routine(blas, a.stored(a.host.read(blas)?.view()?)?, x.read(blas)?.view()?, y)?)
    })
}

#[inline(always)]
unsafe fn general<T: Field>(
    call: &Call,
    trans: Arg<Trans>,
    [alpha, beta]: [Arg<T>; 2],
    a: Matrix<T>,
    vectors: [Stepped<T>; 2],
) -> Outcome {
    let op = call.op(trans);
    let shape = op.stored(a.shape);
    multiply(
        call,
        a,
        shape,
        vectors,
        // Passed through the stack, the operands would wait for their own stores.
        #[inline(always)]
        |a, x, y| level2::product(alpha.0, &operated(op, a), x, beta.0, y),
        |blas, a, x, y| blas.gemv(alpha.0, op.of_stored(a), x, beta.0, y),
    )
}

/// A real Hermitian matrix is a symmetric one.
#[inline(always)]
unsafe fn hermitian<T: Field>(
    call: &Call,
    uplo: Arg<Uplo>,
    [alpha, beta]: [Arg<T>; 2],
    a: Matrix<T>,
    vectors: [Stepped<T>; 2],
) -> Outcome {
    let (triangle, shape) = (call.triangle(uplo), a.shape);
    let kernel =
        |a: Columns<T>, x, y| level2::symmetric_product(alpha.0, &a.half(triangle), x, beta.0, y);
    multiply(call, a, shape, vectors, kernel, |blas, a, x, y| {
        blas.hemv(triangle, alpha.0, a, x, beta.0, y)
    })
}

#[inline(always)]
unsafe fn triangular<T: Field>(
    call: &Call,
    action: Action,
    (uplo, trans, diag): (Arg<Uplo>, Arg<Trans>, Arg<Diag>),
    a: Matrix<T>,
    (x, incx): Stepped<T>,
) -> Outcome {
    let (op, x) = (call.op(trans), call.vector(x, a.shape[0], incx));
    let (triangle, diagonal) = (op.half(call.triangle(uplo)), call.diagonal(diag));
    if const { !T::TYPE.is_complex() }
        && let Some(a) = a.direct(call)
    {
        level2::triangular(action, &operated(op, a).half(triangle), diagonal, x.line());
        return Ok(());
    }
    let blas = call.blas()?;
    x.write(blas, |x| {
        let staged = a.host.read(blas)?;
        let a = op.of_stored(a.stored(staged.view()?)?);
        Ok(match action {
            Action::Multiply => blas.trmv(triangle, diagonal, a, x),
            Action::Solve => blas.trsv(triangle, diagonal, a, x),
        }?)
    })
}

#[inline(always)]
unsafe fn update<T: Field>(
    call: &Call,
    [(x, incx), (y, incy)]: [Stepped<T>; 2],
    a: Matrix<T>,
    kernel: impl FnOnce(Line<T>, Line<T>, Columns<T>),
    routine: impl FnOnce(&Blas, Vector<'_, T>, Vector<'_, T>, StoredMut<'_, T>) -> Result<()>,
) -> Outcome {
    let (x, y) = (call.vector(x, a.shape[0], incx), call.vector(y, a.shape[1], incy));
    if const { !T::TYPE.is_complex() }
        && let Some(a) = a.direct(call)
    {
        kernel(x.line(), y.line(), a);
        return Ok(());
    }
    let blas = call.blas()?;
    a.host.write(blas, |view| {
        Ok(routine(blas, x.read(blas)?.view()?, y.read(blas)?.view()?, a.stored(view)?)?)
    })
}

#[inline(always)]
unsafe fn outer<T: Field>(
    call: &Call,
    alpha: Arg<T>,
    conjugates: bool,
    vectors: [Stepped<T>; 2],
    a: Matrix<T>,
) -> Outcome {
    let kernel = |x, y, a| level2::update::<T, false>(alpha.0, x, y, &a);
    update(call, vectors, a, kernel, |blas, x, y, a| {
        blas.ger(alpha.0, x, if conjugates { y.conj() } else { y.into() }, a)
    })
}

#[inline(always)]
unsafe fn rank_one<T: Field>(
    call: &Call,
    uplo: Arg<Uplo>,
    alpha: Arg<T::Real>,
    x: Stepped<T>,
    a: Matrix<T>,
) -> Outcome {
    let (triangle, scale) = (call.triangle(uplo), T::from_c64(alpha.0.to_c64()));
    let kernel = |x, y, a: Columns<T>| level2::update::<T, false>(scale, x, y, &a.half(triangle));
    update(call, [x, x], a, kernel, |blas, x, _, a| blas.her(triangle, alpha.0, x, a))
}

#[inline(always)]
unsafe fn rank_two<T: Field>(
    call: &Call,
    uplo: Arg<Uplo>,
    alpha: Arg<T>,
    vectors: [Stepped<T>; 2],
    a: Matrix<T>,
) -> Outcome {
    let triangle = call.triangle(uplo);
    let kernel = |x, y, a: Columns<T>| level2::update::<T, true>(alpha.0, x, y, &a.half(triangle));
    update(call, vectors, a, kernel, |blas, x, y, a| blas.her2(triangle, alpha.0, x, y, a))
}

export!(matrix ["sgemv" f32, "dgemv" f64, "cgemv" c32, "zgemv" c64]
(trans: Trans, m: i32, n: i32, alpha: T, a: *mut T, lda: i32, x: *mut T, incx: i32, beta: T,
    y: *mut T, incy: i32),
|call| {
    let a = Matrix::full(call, [call.size(m), call.size(n)], (a, lda));
    general(call, trans, [alpha, beta], a, [(x, incx), (y, incy)])
});

export!(matrix ["sgbmv" f32, "dgbmv" f64, "cgbmv" c32, "zgbmv" c64]
(trans: Trans, m: i32, n: i32, kl: i32, ku: i32, alpha: T, a: *mut T, lda: i32, x: *mut T,
    incx: i32, beta: T, y: *mut T, incy: i32),
|call| {
    let [shape, reach] = [[m, n], [kl, ku]].map(|pair| pair.map(|size| call.size(size)));
    let a = Matrix::band(call, shape, reach, (a, lda));
    general(call, trans, [alpha, beta], a, [(x, incx), (y, incy)])
});

export!(matrix ["ssymv" f32, "dsymv" f64, "chemv" c32, "zhemv" c64]
(uplo: Uplo, n: i32, alpha: T, a: *mut T, lda: i32, x: *mut T, incx: i32, beta: T, y: *mut T,
    incy: i32),
|call| {
    let a = Matrix::square(call, n, (a, lda));
    hermitian(call, uplo, [alpha, beta], a, [(x, incx), (y, incy)])
});

export!(matrix ["ssbmv" f32, "dsbmv" f64, "chbmv" c32, "zhbmv" c64]
(uplo: Uplo, n: i32, k: i32, alpha: T, a: *mut T, lda: i32, x: *mut T, incx: i32, beta: T,
    y: *mut T, incy: i32),
|call| {
    let a = Matrix::half_band(call, uplo, n, k, (a, lda));
    hermitian(call, uplo, [alpha, beta], a, [(x, incx), (y, incy)])
});

export!(matrix ["sspmv" f32, "dspmv" f64, "chpmv" c32, "zhpmv" c64]
(uplo: Uplo, n: i32, alpha: T, a: *mut T, x: *mut T, incx: i32, beta: T, y: *mut T, incy: i32),
|call| {
    let a = Matrix::packed(call, uplo, n, a);
    hermitian(call, uplo, [alpha, beta], a, [(x, incx), (y, incy)])
});

macro_rules! export_triangular {
    ($action:ident $full:tt $band:tt $packed:tt) => {
        export!(matrix $full
            (uplo: Uplo, trans: Trans, diag: Diag, n: i32, a: *mut T, lda: i32, x: *mut T, incx: i32),
            |call| {
                let a = Matrix::square(call, n, (a, lda));
                triangular(call, Action::$action, (uplo, trans, diag), a, (x, incx))
            });
        export!(matrix $band
            (uplo: Uplo, trans: Trans, diag: Diag, n: i32, k: i32, a: *mut T, lda: i32, x: *mut T,
                incx: i32),
            |call| {
                let a = Matrix::half_band(call, uplo, n, k, (a, lda));
                triangular(call, Action::$action, (uplo, trans, diag), a, (x, incx))
            });
        export!(matrix $packed
            (uplo: Uplo, trans: Trans, diag: Diag, n: i32, a: *mut T, x: *mut T, incx: i32),
            |call| {
                let a = Matrix::packed(call, uplo, n, a);
                triangular(call, Action::$action, (uplo, trans, diag), a, (x, incx))
            });
    };
}

export_triangular!(Multiply
    ["strmv" f32, "dtrmv" f64, "ctrmv" c32, "ztrmv" c64]
    ["stbmv" f32, "dtbmv" f64, "ctbmv" c32, "ztbmv" c64]
    ["stpmv" f32, "dtpmv" f64, "ctpmv" c32, "ztpmv" c64]);

export_triangular!(Solve
    ["strsv" f32, "dtrsv" f64, "ctrsv" c32, "ztrsv" c64]
    ["stbsv" f32, "dtbsv" f64, "ctbsv" c32, "ztbsv" c64]
    ["stpsv" f32, "dtpsv" f64, "ctpsv" c32, "ztpsv" c64]);

export!(matrix ["sger" f32, "dger" f64, "cgeru" c32, "zgeru" c64]
(m: i32, n: i32, alpha: T, x: *mut T, incx: i32, y: *mut T, incy: i32, a: *mut T, lda: i32),
|call| {
    let a = Matrix::full(call, [call.size(m), call.size(n)], (a, lda));
    outer(call, alpha, false, [(x, incx), (y, incy)], a)
});

export!(matrix ["cgerc" c32, "zgerc" c64]
(m: i32, n: i32, alpha: T, x: *mut T, incx: i32, y: *mut T, incy: i32, a: *mut T, lda: i32),
|call| {
    let a = Matrix::full(call, [call.size(m), call.size(n)], (a, lda));
    outer(call, alpha, true, [(x, incx), (y, incy)], a)
});

export!(matrix ["ssyr" f32, "dsyr" f64, "cher" c32, "zher" c64]
    (uplo: Uplo, n: i32, alpha: R, x: *mut T, incx: i32, a: *mut T, lda: i32),
    |call| rank_one(call, uplo, alpha, (x, incx), Matrix::square(call, n, (a, lda))));

export!(matrix ["sspr" f32, "dspr" f64, "chpr" c32, "zhpr" c64]
    (uplo: Uplo, n: i32, alpha: R, x: *mut T, incx: i32, a: *mut T),
    |call| rank_one(call, uplo, alpha, (x, incx), Matrix::packed(call, uplo, n, a)));

export!(matrix ["ssyr2" f32, "dsyr2" f64, "cher2" c32, "zher2" c64]
    (uplo: Uplo, n: i32, alpha: T, x: *mut T, incx: i32, y: *mut T, incy: i32, a: *mut T, lda: i32),
    |call| rank_two(call, uplo, alpha, [(x, incx), (y, incy)], Matrix::square(call, n, (a, lda))));

export!(matrix ["sspr2" f32, "dspr2" f64, "chpr2" c32, "zhpr2" c64]
    (uplo: Uplo, n: i32, alpha: T, x: *mut T, incx: i32, y: *mut T, incy: i32, a: *mut T),
    |call| rank_two(call, uplo, alpha, [(x, incx), (y, incy)], Matrix::packed(call, uplo, n, a)));
