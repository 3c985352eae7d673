//! Logs, and the check for bad numbers.

use std::io::Write;
use std::sync::{Arc, Mutex};

use wavelane_blas::{
    Blas, Conjugate, Device, Diagonal, Epilogue, Error, Layout, Log, NumericsCheck, NumericsFault,
    Slice, Stored, SummedInto, Triangle, bf16, c32, c64, f8e4m3, f8e4m3fnuz, f8e5m2, f16,
};

use crate::{blas_on, handles};

/// Takes one byte at a time, so that only the log's own lock can keep lines whole.
#[derive(Clone, Default)]
struct Text(Arc<Mutex<Vec<u8>>>);

impl Write for Text {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(&bytes[..1])
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Text {
    fn lines(&self) -> Vec<String> {
        String::from_utf8_lossy(&self.0.lock().unwrap()).lines().map(str::to_owned).collect()
    }
}

fn logging(log: Log) -> Blas {
    let mut blas = blas_on(&Device::cpu().stream().unwrap());
    blas.set_log(log);
    blas
}

#[test]
fn the_three_logs_have_rocblas_s_formats() {
    let [trace, bench, profile] = [(); 3].map(|()| Text::default());
    let blas =
        logging(Log::new().trace(trace.clone()).bench(bench.clone()).profile(profile.clone()));
    let (a, b, mut c) = ([0f32; 24], [0f32; 30], [0f32; 20]);
    let addresses = [a.as_ptr(), b.as_ptr(), c.as_ptr()];
    let columns = |memory, shape| Slice::from(memory).view(Layout::column_major(shape)).unwrap();
    let (a, b) = (columns(&a[..], [4, 6]), columns(&b[..], [5, 6]));
    for alpha in [1.1, 3.0] {
        let c = Slice::from(&mut c[..]).view(Layout::column_major([4, 5])).unwrap();
        blas.gemm(alpha, a, b.t(), 0.0, c).unwrap();
    }
    assert!(blas.gemm(1.0, a, a, 0.0, Slice::from(&mut c[..]).view([4, 5]).unwrap()).is_err());
    blas.workspace_needed(|query| query.nrm2(Slice::from(&c[..])).map(drop)).unwrap();
    drop(blas);

    let [a, b, c] = addresses;
    assert_eq!(
        trace.lines()[0],
        format!("rocblas_sgemm,N,T,4,5,6,1.1,{a:p},4,{b:p},5,0,{c:p},4,atomics_not_allowed")
    );
    assert_eq!((trace.lines().len(), bench.lines().len()), (3, 2));
    assert_eq!(
        bench.lines()[0],
        "./rocblas-bench -f gemm -r f32_r --transposeA N --transposeB T -m 4 -n 5 -k 6 --alpha 1.1 \
         --lda 4 --ldb 5 --beta 0 --ldc 4 --atomics_not_allowed"
    );
    assert_eq!(
        profile.lines()[0],
        "- { rocblas_function: \"rocblas_sgemm\", atomics_mode: atomics_not_allowed, transA: 'N', \
         transB: 'T', M: 4, N: 5, K: 6, alpha: 2, lda: 4, ldb: 5, beta: 0, ldc: 4, call_count: 2 }"
    );
}

#[test]
fn views_are_logged_as_the_column_major_call_that_does_their_work() {
    let bench = Text::default();
    let blas = logging(Log::new().bench(bench.clone()));
    let (input, mut output) =
        (blas.stream().zeros::<c32>(99).unwrap(), blas.stream().zeros(99).unwrap());
    let (a, x, one) = (input.matrix(2, 3).unwrap(), input.slice(..3).unwrap(), c32::ONE);
    blas.gemm(c32::new(1.0, -2.0), a, a.t().conj(), one, output.matrix_mut(2, 2).unwrap()).unwrap();
    let band = Stored::band(input.view(Layout::column_major([2, 3])).unwrap(), 3, 1).unwrap();
    blas.trmv(Triangle::Lower, Diagonal::Unit, band.t(), output.slice_mut(..3).unwrap()).unwrap();
    blas.her(Triangle::Upper, 2.0, x, Stored::packed(&mut output, 3, Triangle::Upper).unwrap())
        .unwrap();
    blas.axpy(one, x, output.view_mut(Layout::strided([4, 3], [7, -2])).unwrap()).unwrap();
    let expected = [
        "gemm -r f32_c --transposeA C --transposeB N -m 2 -n 2 -k 3 --alpha 1 --alphai -2 --lda 3 --ldb 3 --beta 1 --ldc 2",
        "tbmv -r f32_c --uplo U --transposeA T --diag U -n 3 -k 1 --lda 2 --incx 1",
        "hpr -r f32_c --uplo U -n 3 --alpha 2 --incx 1",
        "axpy_strided_batched -r f32_c -n 3 --alpha 1 --incx 1 --stride_x 0 --incy -2 --stride_y 7 --batch_count 4",
    ];
    assert_eq!(
        bench.lines(),
        expected.map(|call| format!("./rocblas-bench -f {call} --atomics_not_allowed"))
    );
}

#[test]
fn lines_stay_whole_across_threads() {
    let bench = Text::default();
    let blas = logging(Log::new().bench(bench.clone()));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                (0..100).for_each(|_| assert_eq!(blas.asum(Slice::from(&[1.0, -2.0][..])), Ok(3.0)))
            });
        }
    });
    assert_eq!(
        bench.lines(),
        ["./rocblas-bench -f asum -r f64_r -n 2 --incx 1 --atomics_not_allowed"; 800]
    );
}

fn finding(outcome: wavelane_blas::Result<()>) -> Option<(String, NumericsFault)> {
    match outcome {
        Err(Error::Numerics { operand, fault, .. }) => Some((operand, fault)),
        other => other.map(|()| None).unwrap(),
    }
}

#[test]
fn the_numerics_check_names_the_operand_and_the_fault() {
    fn in_copy<T: wavelane_blas::Numeric>(blas: &Blas, value: c64) -> Option<NumericsFault> {
        let x = blas.stream().upload(&[T::from_f64(0.0), T::from_c64(value)]).unwrap();
        let mut y = blas.stream().upload(&[T::from_f64(f64::NAN); 2]).unwrap();
        finding(blas.copy(&x, &mut y)).map(|(operand, fault)| {
            assert_eq!(operand, "the input x");
            fault
        })
    }

    for mut blas in handles() {
        use NumericsFault::*;
        blas.set_numerics_check(NumericsCheck::new().fail().find_subnormals());
        assert_eq!(in_copy::<f16>(&blas, 1e-6.into()), Some(Subnormal));
        assert_eq!(in_copy::<bf16>(&blas, 1e-6.into()), None);
        assert_eq!(in_copy::<f32>(&blas, f64::NEG_INFINITY.into()), Some(Infinity));
        assert_eq!(in_copy::<c64>(&blas, c64::new(f64::INFINITY, f64::NAN)), Some(Nan));

        blas.set_numerics_check(NumericsCheck::new().fail());
        assert_eq!(in_copy::<f32>(&blas, 1e-40.into()), None);
        let a = blas.stream().upload(&[f32::NAN, f32::NAN, 3e38, f32::NAN]).unwrap();
        let mut x = blas.stream().upload(&[1.0, 0.0]).unwrap();
        let mut multiply = |triangle| {
            finding(blas.trmv(triangle, Diagonal::Unit, a.matrix(2, 2).unwrap(), &mut x))
        };
        assert_eq!(multiply(Triangle::Upper), Some(("the input a".to_owned(), Nan)));
        assert_eq!(multiply(Triangle::Lower), None);
        assert_eq!(multiply(Triangle::Lower), Some(("the output x".to_owned(), Infinity)));
    }
}

#[test]
fn the_numerics_check_knows_each_kind_of_fp8() {
    fn faults<T: SummedInto<f32, Compute = f32>>(
        blas: &Blas,
        from_bits: fn(u8) -> T,
    ) -> [Option<NumericsFault>; 4] {
        [0x01, 0x7c, 0x7f, 0x80].map(|bits| {
            let [a, b] = [bits, 0].map(|bits| blas.stream().upload(&[from_bits(bits)]).unwrap());
            let mut c = blas.stream().zeros::<f32>(1).unwrap();
            let (a, b, c) =
                (a.matrix(1, 1).unwrap(), b.matrix(1, 1).unwrap(), c.matrix_mut(1, 1).unwrap());
            finding(blas.gemm_ex(0.5, a, b, 0.0, c, Epilogue::new())).map(|(_, fault)| fault)
        })
    }

    for mut blas in handles().into_iter().take(2) {
        use NumericsFault::*;
        blas.set_numerics_check(NumericsCheck::new().fail().find_subnormals());
        assert_eq!(faults(&blas, f8e4m3::from_bits), [Some(Subnormal), None, Some(Nan), None]);
        assert_eq!(
            faults(&blas, f8e5m2::from_bits),
            [Some(Subnormal), Some(Infinity), Some(Nan), None]
        );
        assert_eq!(faults(&blas, f8e4m3fnuz::from_bits), [Some(Subnormal), None, None, Some(Nan)]);
    }
}

#[cfg(unix)]
#[test]
fn a_child_of_fork_profiles_its_own_calls_without_an_exit_handler() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let blas = logging(Log::new().profile(file.as_file().try_clone().unwrap()));
    let scale = |n| blas.scal(2.0f32, &mut blas.stream().zeros::<f32>(n).unwrap()).unwrap();
    scale(1);
    assert!(testkit::passes_in_child(|| scale(2)));
    drop(blas);
    let line = |n| {
        format!(
            "- {{ rocblas_function: \"rocblas_sscal\", atomics_mode: atomics_not_allowed, N: {n}, alpha: 2, incx: 1, call_count: 1 }}\n"
        )
    };
    assert_eq!(std::fs::read_to_string(file).unwrap(), line(2) + &line(1));
}
