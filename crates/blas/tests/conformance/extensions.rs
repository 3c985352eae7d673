//! The routines that rocBLAS and OpenBLAS add to BLAS.

use wavelane_blas::{
    Blas, Buffer, Diagonal, Element, Givens, ModifiedGivens, Semiring, Side, Triangle, bf16, c32,
};

fn handles() -> impl Iterator<Item = Blas> {
    crate::handles().into_iter().filter(|it| testkit::has_turn(it.stream().device(), &["gfx942"]))
}

fn upload<T: Element>(blas: &Blas, values: &[T]) -> Buffer<T> {
    blas.stream().upload(values).unwrap()
}

fn download<T: Element>(blas: &Blas, buffer: &Buffer<T>) -> Vec<T> {
    blas.stream().download(buffer).unwrap()
}

#[test]
fn axpby_leaves_out_a_vector_whose_factor_is_zero() {
    for blas in handles() {
        let (x, mut y) = (upload(&blas, &[1.0, f32::NAN]), upload(&blas, &[f32::NAN, 2.0]));
        blas.axpby(2.0, x.slice(..1).unwrap(), 0.0, y.slice_mut(..1).unwrap()).unwrap();
        blas.axpby(0.0, &x, 3.0, &mut y).unwrap();
        blas.axpby(4.0, x.slice(..1).unwrap(), 0.5, y.slice_mut(1..).unwrap()).unwrap();
        assert_eq!(download(&blas, &y), [6.0, 7.0]);
        let (x, mut y) = (upload(&blas, &[bf16::ONE]), upload(&blas, &[bf16::ONE]));
        blas.axpby(257.0, &x, -256.0, &mut y).unwrap();
        assert_eq!(download(&blas, &y), [bf16::ONE]);
    }
}

#[test]
fn a_dot_product_in_f64_keeps_what_f32_loses() {
    for blas in handles() {
        let (x, y) = (upload(&blas, &[4097.0, 1e30, -1e30]), upload(&blas, &[4097.0, 0.0, 0.0]));
        assert_eq!(blas.dot_in_f64(&x, &y), Ok(4097.0 * 4097.0));
        assert_eq!(blas.dot_in_f64(&x, &x), Ok(2.0 * f64::from(1e30f32).powi(2)));
    }
}

#[test]
fn each_member_has_its_own_rotation() {
    const COUNT: usize = 70;
    let series = |first: f32| Vec::from_iter((0..COUNT).map(|i| first + i as f32 / 4.0));
    let is_near = |a: f32, b: f32| (a - b).abs() <= 1e-5 * (1.0 + b.abs());
    for blas in handles() {
        let (first, second) = (series(-9.0), series(0.5));
        let [mut a, mut b, mut c, mut s] =
            [&first, &second, &first, &first].map(|it| upload(&blas, it));
        blas.rotg_each([a.as_slice_mut(), b.as_slice_mut()], c.as_slice_mut(), s.as_slice_mut())
            .unwrap();
        let [a, b, c, s] = [a, b, c, s].map(|it| download(&blas, &it));
        for i in 0..COUNT {
            let right = Givens::new(first[i], second[i]);
            let pairs = [(a[i], right.r), (b[i], right.z), (c[i], right.c), (s[i], right.s)];
            assert!(pairs.iter().all(|&(found, right)| is_near(found, right)), "{i}: {pairs:?}");
        }

        let [mut d1, mut d2, mut x1, mut x, mut y] =
            [&second, &second, &first, &first, &second].map(|it| upload(&blas, it));
        let (y1, mut rotations) = (upload(&blas, &second), upload(&blas, &[0.0; 5 * COUNT]));
        let scalars = [d1.as_slice_mut(), d2.as_slice_mut(), x1.as_slice_mut()];
        blas.rotmg_each(scalars, y1.as_slice(), rotations.as_slice_mut()).unwrap();
        blas.rotm_each(
            x.matrix_mut(COUNT, 1).unwrap(),
            y.matrix_mut(COUNT, 1).unwrap(),
            &rotations,
        )
        .unwrap();
        let [x1, x, y] = [x1, x, y].map(|it| download(&blas, &it));
        for i in 0..COUNT {
            let right = ModifiedGivens::new([second[i]; 2], first[i], second[i]).x1;
            assert!(is_near(x1[i], right) && is_near(x[i], right) && is_near(y[i], 0.0), "{i}");
        }
    }
}

#[test]
fn syrkx_herkx_and_trmm_into_write_only_their_outputs() {
    let z = c32::new;
    for blas in handles() {
        let (a, b) = (
            upload(&blas, &[z(1.0, 1.0), z(2.0, 0.0)]),
            upload(&blas, &[z(0.0, 1.0), z(3.0, 0.0)]),
        );
        let (a, b, old) = (a.matrix(2, 1).unwrap(), b.matrix(2, 1).unwrap(), z(9.0, 9.0));
        let mut c = upload(&blas, &[old; 4]);
        blas.syrkx(Triangle::Lower, c32::ONE, a, b, c32::ZERO, c.matrix_mut(2, 2).unwrap())
            .unwrap();
        assert_eq!(download(&blas, &c), [z(-1.0, 1.0), old, z(0.0, 2.0), z(6.0, 0.0)]);
        blas.herkx(Triangle::Lower, c32::ONE, a, b, 1.0, c.matrix_mut(2, 2).unwrap()).unwrap();
        assert_eq!(download(&blas, &c), [c32::ZERO, old, c32::ZERO, z(12.0, 0.0)]);

        let (square, mut product) =
            (c.matrix(2, 2).unwrap(), upload(&blas, &[z(f32::NAN, 0.0); 2]));
        let output = product.matrix_mut(2, 1).unwrap();
        blas.trmm_into(Side::Left, Triangle::Upper, Diagonal::Unit, c32::ONE, square, b, output)
            .unwrap();
        let output = product.matrix_mut(2, 1).unwrap();
        assert!(
            blas.trmm_into(
                Side::Right,
                Triangle::Upper,
                Diagonal::Unit,
                c32::ONE,
                square,
                a,
                output
            )
            .is_err()
        );
        assert_eq!(download(&blas, &product), [z(27.0, 28.0), z(3.0, 0.0)]);
    }
}

#[test]
fn a_min_plus_product_finds_shortest_paths() {
    const TOWNS: usize = 19;
    let distance = |index: usize| (index / TOWNS).abs_diff(index % TOWNS) as f32;
    let within = |hops| {
        Vec::from_iter(
            (0..TOWNS * TOWNS).map(distance).map(|d| if d <= hops { d } else { f32::INFINITY }),
        )
    };
    for blas in handles() {
        let (roads, mut paths) = (upload(&blas, &within(5.0)), upload(&blas, &within(0.0)));
        let roads = roads.matrix(TOWNS, TOWNS).unwrap();
        blas.min_product(
            Semiring::MinPlus,
            1.0,
            roads,
            roads,
            1.0,
            paths.matrix_mut(TOWNS, TOWNS).unwrap(),
        )
        .unwrap();
        assert_eq!(download(&blas, &paths), within(10.0));

        let (a, mut c) = (upload(&blas, &[1.0, 5.0, 3.0, 2.0]), upload(&blas, &[f32::NAN]));
        let (row, column) = (a.matrix(1, 2).unwrap(), a.slice(2..).unwrap().view([2, 1]).unwrap());
        blas.min_product(Semiring::PlusMin, 2.0, row, column, 0.0, c.matrix_mut(1, 1).unwrap())
            .unwrap();
        assert_eq!(download(&blas, &c), [6.0]);
    }
}
