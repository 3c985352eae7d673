//! The CPU's real kernels, at sizes that pass their blocks and take threads. Complex numbers take
//! other kernels, and so serve as the reference.

use wavelane_blas::{
    Blas, Device, Diagonal, Field, Layout, Options, Side, Stored, SummedInto, Triangle, c64,
};

fn on_threads(count: usize) -> Blas {
    let options = Options::new().threads(count.try_into().unwrap());
    Blas::with_options(&Device::cpu().stream().unwrap(), options).unwrap()
}

/// Each routine's output. The operands start `shift` elements into their buffers.
fn outputs<T: Field + SummedInto<T>>(
    blas: &Blas,
    [m, n]: [usize; 2],
    shift: usize,
) -> Vec<(String, Vec<c64>)> {
    let (stream, leading) = (blas.stream(), m + 3);
    let filled = |value: &dyn Fn(usize) -> f64| {
        let values = (0..shift).map(|_| f64::NAN).chain((0..leading * m).map(value));
        stream.upload(&Vec::from_iter(values.map(T::from_f64))).unwrap()
    };
    let wave = |index: usize| (index * index % 61) as f64 / 32.0 - 1.0;
    let (a, b) = (
        filled(&|i| if i % (leading + 1) == 0 { 2.0 } else { wave(i) / 512.0 }),
        filled(&|i| wave(i + 7)),
    );
    let [alpha, beta] = [1.5, -0.5].map(T::from_f64);
    let mut all = Vec::new();
    for (is_flipped, half) in [
        (false, Triangle::Lower),
        (false, Triangle::Upper),
        (true, Triangle::Lower),
        (true, Triangle::Upper),
    ] {
        let laid = |shape, is_by_rows| {
            let strides = if is_by_rows { [leading as isize, 1] } else { [1, leading as isize] };
            Layout { offset: shift, shape, strides }
        };
        let (tall, wide, square) = (laid([m, n], false), laid([n, m], false), laid([m, m], false));
        let line = |stride| Layout { offset: shift, shape: [m], strides: [stride] };
        let (a, thin, x) = (
            a.view(laid([m, m], is_flipped)).unwrap(),
            b.view(laid([m, n], is_flipped)).unwrap(),
            b.view(line(2)).unwrap(),
        );
        let (y, diagonal) = (
            line(if is_flipped { 1 } else { 3 }),
            if is_flipped { Diagonal::Unit } else { Diagonal::Stored },
        );
        let band = Stored::band(b.view(laid([n, m], false)).unwrap(), m, n / 3).unwrap();
        for routine in
            "gemm syrk symm_l symm_r trmm_l trmm_r trsm_l trsm_r gemv gbmv symv trmv trsv ger syr2"
                .split(' ')
        {
            let mut c = filled(&|i| wave(i + 20));
            let (side, shape, other) = match routine.ends_with("_r") {
                true => (Side::Right, wide, thin.t()),
                false => (Side::Left, tall, thin),
            };
            match routine.split('_').next().unwrap() {
                "gemm" => blas.gemm(alpha, a, thin, beta, c.view_mut(tall).unwrap()),
                "syrk" => blas.syrk(half, alpha, thin, beta, c.view_mut(square).unwrap()),
                "symm" => blas.symm(side, half, alpha, a, other, beta, c.view_mut(shape).unwrap()),
                "trmm" => blas.trmm(side, half, diagonal, alpha, a, c.view_mut(shape).unwrap()),
                "trsm" => blas.trsm(side, half, diagonal, alpha, a, c.view_mut(shape).unwrap()),
                "gemv" => blas.gemv(alpha, a, x, beta, c.view_mut(y).unwrap()),
                "gbmv" => blas.gemv(
                    alpha,
                    if is_flipped { band.t() } else { band },
                    x,
                    beta,
                    c.view_mut(y).unwrap(),
                ),
                "symv" => blas.symv(half, alpha, a, x, beta, c.view_mut(y).unwrap()),
                "trmv" => blas.trmv(half, diagonal, a, c.view_mut(y).unwrap()),
                "trsv" => blas.trsv(half, diagonal, a, c.view_mut(y).unwrap()),
                "ger" => blas.ger(alpha, x, b.view(y).unwrap(), c.view_mut(square).unwrap()),
                _ => blas.syr2(half, alpha, x, b.view(y).unwrap(), c.view_mut(square).unwrap()),
            }
            .unwrap();
            let values = stream.download(&c).unwrap().into_iter().skip(shift).map(T::to_c64);
            all.push((
                format!("{routine} {half:?} of {m} × {n}, flipped: {is_flipped}"),
                values.collect(),
            ));
        }
    }
    all
}

#[test]
fn they_agree_with_the_complex_ones_whatever_the_threads_and_the_alignment() {
    fn check<T: Field + SummedInto<T>>(shape: [usize; 2], reference: &[(String, Vec<c64>)]) {
        let [alone, shared] =
            [(1, 0), (3, 5)].map(|(count, shift)| outputs::<T>(&on_threads(count), shape, shift));
        for (((name, found), (_, again)), (_, right)) in alone.iter().zip(&shared).zip(reference) {
            assert!(found == again, "{name} in {} differs", T::TYPE);
            let bound = 200.0 * T::EPSILON;
            let wrong = found
                .iter()
                .zip(right)
                .position(|(a, b)| (a.re - b.re).abs() > bound * (1.0 + b.re.abs()) || a.is_nan());
            assert_eq!(wrong, None, "{name} in {}", T::TYPE);
        }
    }
    for shape in [[4, 3], [37, 21], [741, 13], [203, 197]] {
        let reference = outputs::<c64>(&on_threads(1), shape, 0);
        check::<f32>(shape, &reference);
        check::<f64>(shape, &reference);
    }
}

#[test]
fn an_infinity_in_a_triangular_product_reaches_only_what_depends_on_it() {
    const SIDE: usize = 130;
    let (blas, place) = (on_threads(1), 70);
    let ones = blas.stream().upload(&[1.0f32; SIDE * SIDE]).unwrap();
    for columns in [1, 9] {
        let values =
            (0..SIDE * columns).map(|i| if i == place * columns { f32::INFINITY } else { 1.0 });
        let mut b = blas.stream().upload(&Vec::from_iter(values)).unwrap();
        let (a, output) = (ones.matrix(SIDE, SIDE).unwrap(), b.matrix_mut(SIDE, columns).unwrap());
        blas.trmm(Side::Left, Triangle::Lower, Diagonal::Stored, 1.0, a, output).unwrap();
        for (index, found) in blas.stream().download(&b).unwrap().into_iter().enumerate() {
            let (row, column) = (index / columns, index % columns);
            assert_eq!(
                found,
                if column == 0 && row >= place { f32::INFINITY } else { row as f32 + 1.0 }
            );
        }
    }
}

#[test]
fn a_small_product_allocates_nothing() {
    let blas = on_threads(2);
    let (a, mut c) = (blas.stream().upload(&[1.0; 16]).unwrap(), blas.stream().zeros(16).unwrap());
    let a = a.view(Layout::column_major([4, 4])).unwrap();
    let mut call = || blas.gemm(1.0, a, a, 1.0, c.matrix_mut(4, 4).unwrap()).unwrap();
    call();
    assert_eq!(testkit::heap_allocations(call), 0);
    assert_eq!(blas.stream().download(&c).unwrap(), [8.0f64; 16]);
}
