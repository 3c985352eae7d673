//! The routines, each as a plain, a `_batched` and a `_strided_batched` function.

use std::ffi::c_int;

use wavelane_blas::classic::{Batching, Function, Routine, Variant};
use wavelane_blas::hal::ElementType::{C32, C64, F16, F32, F64};

use super::arguments::{Pointer, Types};
use super::check::call;
use super::handle::Handle;
use super::status::Status;

/// Each name comes with the types of its arrays and of its scalars. The strided form has a stride
/// where brackets name one, and both batched forms have a count before the second list.
macro_rules! export {
    ($routine:ident $variant:ident $suffix:literal [$($name:literal $element:ident $scalar:ident),+]
        $arguments:tt $tail:tt) => {
        $(export!(@forms ($routine $variant $element $scalar) $name $suffix $arguments $tail);)+
    };
    (@forms $what:tt $name:literal $suffix:literal
        ($($argument:ident: $type:ty $([$stride:ident])?),*) ($($last:ident: $last_type:ty),*)) => {
        export!(@one $what Single ($name, $suffix) $($argument: $type,)* $($last: $last_type,)*);
        export!(@one $what Listed ($name, "_batched", $suffix)
            $($argument: $type,)* batch_count: c_int, $($last: $last_type,)*);
        export!(@one $what Strided ($name, "_strided_batched", $suffix)
            $($argument: $type, $($stride: i64,)?)* batch_count: c_int, $($last: $last_type,)*);
    };
    (@one ($routine:ident $variant:ident $element:ident $scalar:ident) $batching:ident
        ($($part:literal),+) $($argument:ident: $type:ty,)*) => {
        const _: () = {
            #[unsafe(export_name = concat!("rocblas_", $($part),+))]
            unsafe extern "C" fn exported(handle: Handle, $($argument: $type),*) -> Status {
                let function = Function::new(Routine::$routine, Variant::$variant, Batching::$batching);
                call(handle, function, Types($element, $scalar), &[$($argument.into()),*])
            }
        };
    };
}

export!(Axpy Plain ""
    ["haxpy" F16 F16, "saxpy" F32 F32, "daxpy" F64 F64, "caxpy" C32 C32, "zaxpy" C64 C64]
    (n: c_int, alpha: Pointer, x: Pointer, incx: c_int [stride_x], y: Pointer, incy: c_int [stride_y])
    ());

export!(Scal Plain ""
    ["sscal" F32 F32, "dscal" F64 F64, "cscal" C32 C32, "zscal" C64 C64, "csscal" C32 F32,
        "zdscal" C64 F64]
    (n: c_int, alpha: Pointer, x: Pointer, incx: c_int [stride_x]) ());

export!(Dot Plain "" ["sdot" F32 F32, "ddot" F64 F64, "cdotu" C32 C32, "zdotu" C64 C64]
    (n: c_int, x: Pointer, incx: c_int [stride_x], y: Pointer, incy: c_int [stride_y])
    (result: Pointer));

export!(Dot Conjugated "" ["cdotc" C32 C32, "zdotc" C64 C64]
    (n: c_int, x: Pointer, incx: c_int [stride_x], y: Pointer, incy: c_int [stride_y])
    (result: Pointer));

export!(Nrm2 Plain "" ["snrm2" F32 F32, "dnrm2" F64 F64, "scnrm2" C32 F32, "dznrm2" C64 F64]
    (n: c_int, x: Pointer, incx: c_int [stride_x]) (result: Pointer));

export!(Gemv Plain "" ["sgemv" F32 F32, "dgemv" F64 F64, "cgemv" C32 C32, "zgemv" C64 C64]
    (trans: c_int, m: c_int, n: c_int, alpha: Pointer, a: Pointer, lda: c_int [stride_a], x: Pointer,
        incx: c_int [stride_x], beta: Pointer, y: Pointer, incy: c_int [stride_y]) ());

export!(Trsm Plain "" ["strsm" F32 F32, "dtrsm" F64 F64, "ctrsm" C32 C32, "ztrsm" C64 C64]
    (side: c_int, uplo: c_int, trans: c_int, diag: c_int, m: c_int, n: c_int, alpha: Pointer,
        a: Pointer, lda: c_int [stride_a], b: Pointer, ldb: c_int [stride_b]) ());

export!(Gemm Plain ""
    ["hgemm" F16 F16, "sgemm" F32 F32, "dgemm" F64 F64, "cgemm" C32 C32, "zgemm" C64 C64]
    (trans_a: c_int, trans_b: c_int, m: c_int, n: c_int, k: c_int, alpha: Pointer, a: Pointer,
        lda: c_int [stride_a], b: Pointer, ldb: c_int [stride_b], beta: Pointer, c: Pointer,
        ldc: c_int [stride_c]) ());

// Its arguments replace these types. The solver is always Wavelane's choice.
export!(Gemm Extended "_ex" ["gemm" F32 F32]
    (trans_a: c_int, trans_b: c_int, m: c_int, n: c_int, k: c_int, alpha: Pointer,
        a: Pointer, a_type: c_int, lda: c_int [stride_a], b: Pointer, b_type: c_int,
        ldb: c_int [stride_b], beta: Pointer, c: Pointer, c_type: c_int, ldc: c_int [stride_c],
        d: Pointer, d_type: c_int, ldd: c_int [stride_d])
    (compute_type: c_int, algo: c_int, solution_index: c_int, flags: c_int));
