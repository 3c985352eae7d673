//! Levels 2 and 3 against dense arithmetic, with NaN wherever an operand must not be read.

use proptest::prelude::*;
use testkit::{Arrangement, arrangement, assert_matches, operand, poisoned};
use wavelane_blas::kcache::verify::{Expected, Specimen, random, value_at};
use wavelane_blas::{
    Blas, Conjugate, Diagonal, Element, Field, Layout, Matrices, Side, Stored, Triangle, View, c32,
    c64,
};

use crate::handles;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Storage {
    Full,
    Band(usize),
    Packed,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    General,
    Symmetric,
    Hermitian,
    Triangular(Diagonal),
}

#[derive(Debug, Clone, Copy)]
struct Case {
    n: usize,
    k: usize,
    storage: Storage,
    kind: Kind,
    triangle: Triangle,
    side: Side,
    conjugates: bool,
    beta: f64,
    arranged: [Arrangement<2>; 3],
}

const NAN: c64 = c64::new(f64::NAN, 0.0);
const ALPHA: c64 = c64::new(-0.75, 0.5);

fn sum_over(count: usize, term: impl Fn(usize) -> (c64, c64)) -> Expected {
    let mut sum = Expected::default();
    (0..count).map(term).for_each(|(a, b)| sum.add_product(a, b));
    sum
}

fn at<T: Element>(specimen: &Specimen<T, 2>, row: usize, column: usize) -> c64 {
    value_at(&specimen.initial().unwrap(), [row, column])
}

/// A square matrix with structure, both as it is stored and as what it means.
struct Square<T> {
    case: Case,
    values: Vec<T>,
    memory: Specimen<T, 2>,
}

impl Case {
    fn is_stored(&self, i: usize, j: usize) -> bool {
        let in_triangle =
            self.kind == Kind::General || i == j || (i > j) == (self.triangle == Triangle::Lower);
        in_triangle && !matches!(self.storage, Storage::Band(width) if i.abs_diff(j) > width)
    }

    fn above(&self, width: usize) -> usize {
        if self.kind == Kind::General || self.triangle == Triangle::Upper { width } else { 0 }
    }

    /// The shape of the memory, and the element that each place in it holds.
    fn places(&self) -> ([usize; 2], Vec<Option<(usize, usize)>>) {
        let n = self.n;
        let (shape, elements): (_, Vec<_>) = match self.storage {
            Storage::Full => {
                ([n, n], Layout::row_major([n, n]).indices().map(|[i, j]| (i, j)).collect())
            }
            Storage::Band(width) => {
                let shape = [if self.kind == Kind::General { 2 * width + 1 } else { width + 1 }, n];
                (
                    shape,
                    Layout::row_major(shape)
                        .indices()
                        .map(|[d, j]| ((d + j).wrapping_sub(self.above(width)), j))
                        .collect(),
                )
            }
            Storage::Packed => {
                let by_columns = Layout::row_major([n, n]).indices().map(|[j, i]| (i, j));
                ([1, n * (n + 1) / 2], by_columns.filter(|&(i, j)| self.is_stored(i, j)).collect())
            }
        };
        let is_read = |&(i, j): &(usize, usize)| {
            i < n
                && self.is_stored(i, j)
                && (i != j || self.kind != Kind::Triangular(Diagonal::Unit))
        };
        (shape, elements.into_iter().map(|element| Some(element).filter(is_read)).collect())
    }
}

impl<T: Field> Square<T> {
    fn new(blas: &Blas, case: Case) -> Self {
        // A strong diagonal keeps triangular systems well conditioned.
        let scale = |position: usize, value: T| match case.kind {
            Kind::Triangular(_) if position.is_multiple_of(case.n + 1) => value + T::from_f64(3.0),
            Kind::Triangular(_) => value * T::from_f64(1.0 / case.n as f64),
            _ => value,
        };
        let values: Vec<T> = random(9)
            .take(case.n * case.n)
            .enumerate()
            .map(|(position, value)| scale(position, value))
            .collect();
        let (shape, places) = case.places();
        let stored = places
            .iter()
            .map(|place| place.map_or(T::from_c64(NAN), |(i, j)| values[i * case.n + j]));
        let memory =
            Specimen::from_values(blas.stream(), case.arranged[0].of(shape), stored).unwrap();
        Self { case, values, memory }
    }

    fn meaning(&self, i: usize, j: usize) -> c64 {
        let value = |i: usize, j: usize| self.values[i * self.case.n + j].to_c64();
        match self.case.kind {
            Kind::Triangular(Diagonal::Unit) if i == j => c64::ONE,
            Kind::Hermitian if i == j => value(i, j).re.into(),
            _ if self.case.is_stored(i, j) => value(i, j),
            Kind::Symmetric if self.case.is_stored(j, i) => value(j, i),
            Kind::Hermitian if self.case.is_stored(j, i) => value(j, i).conj(),
            _ => c64::ZERO,
        }
    }

    /// The meaning of what [`Self::stored`] gives: the adjoint, if the case conjugates.
    fn passed(&self, i: usize, j: usize) -> c64 {
        if self.case.conjugates { self.meaning(j, i).conj() } else { self.meaning(i, j) }
    }

    fn triangle(&self) -> Triangle {
        if self.case.conjugates { self.case.triangle.t() } else { self.case.triangle }
    }

    fn full(&self) -> Matrices<'_, T> {
        let view = self.memory.view().unwrap();
        if self.case.conjugates { view.t().conj() } else { view.into() }
    }

    fn stored(&self) -> Stored<'_, T> {
        let stored = store(self.case, self.memory.view().unwrap());
        if self.case.conjugates { stored.t().conj() } else { stored }
    }
}

fn store<T: Field, M: wavelane_blas::hal::Mutability>(
    case: Case,
    view: View<'_, T, 2, M>,
) -> Stored<'_, T, M> {
    match case.storage {
        Storage::Full => view.into(),
        Storage::Band(width) => Stored::band(view, case.n, case.above(width)).unwrap(),
        Storage::Packed => Stored::packed(view, case.n, case.triangle).unwrap(),
    }
}

/// Checks that `matrix · solution` is `right_side`, and that the gaps are untouched.
fn assert_solves<T: Field>(
    blas: &Blas,
    solution: &Specimen<T, 2>,
    residual: impl Fn(&dyn Fn(usize, usize) -> c64, [usize; 2]) -> Expected,
) {
    let (values, columns) = (solution.values().unwrap(), solution.layout().shape[1]);
    let found = |i: usize, j: usize| values[i * columns + j].to_c64();
    for index in solution.layout().indices() {
        let residual = residual(&found, index);
        assert!(
            residual.value().norm() <= 2.0 * residual.tolerance::<T>(),
            "{index:?} on {:?}",
            blas.stream()
        );
    }
    assert_matches(blas.stream(), solution, "a solve", |[i, j]| {
        sum_over(1, |_| (found(i, j), c64::ONE))
    });
}

/// The vectors are single rows, which routines take as a batch of one.
fn level2<T: Field>(blas: &Blas, case: Case) {
    let (Case { n, kind, beta, .. }, stream, alpha) = (case, blas.stream(), T::from_c64(ALPHA));
    let (mut a, [x_layout, y_layout]) =
        (Square::<T>::new(blas, case), [1, 2].map(|i| case.arranged[i].of([1, n])));
    let (x, context) = (operand::<T, 2>(stream, x_layout, 1), format!("{case:?}"));
    let product = |i| sum_over(n, |j| (a.passed(i, j), at(&x, 0, j)));
    if let Kind::Triangular(diagonal) = kind {
        let mut y = operand::<T, 2>(stream, x_layout, 1);
        blas.trmv(a.triangle(), diagonal, a.stored(), y.view_mut().unwrap()).unwrap();
        assert_matches(stream, &y, &context, |[_, i]| product(i));
        y.restore().unwrap();
        blas.trsv(a.triangle(), diagonal, a.stored(), y.view_mut().unwrap()).unwrap();
        return assert_solves(blas, &y, |found, [_, i]| {
            sum_over(n, |j| (a.passed(i, j), found(0, j))).blend(1.0, -1.0, at(&x, 0, i))
        });
    }

    let mut y = if beta == 0.0 { poisoned(stream, y_layout) } else { operand(stream, y_layout, 2) };
    let (x_view, y_view, scalar_beta) =
        (x.view().unwrap(), y.view_mut().unwrap(), T::from_f64(beta));
    match kind {
        Kind::General => blas.gemv(alpha, a.stored(), x_view, scalar_beta, y_view),
        Kind::Symmetric => blas.symv(a.triangle(), alpha, a.stored(), x_view, scalar_beta, y_view),
        _ => blas.hemv(a.triangle(), alpha, a.stored(), x_view, scalar_beta, y_view),
    }
    .unwrap();
    assert_matches(stream, &y, &context, |[_, i]| product(i).blend(alpha, beta, at(&y, 0, i)));

    let y = operand::<T, 2>(stream, y_layout, 2);
    let (y_view, target, is_rank_two) =
        (y.view().unwrap(), store(case, a.memory.view_mut().unwrap()), case.side == Side::Left);
    match (kind, is_rank_two) {
        (Kind::General, _) => blas.ger(alpha, x_view, y_view, target),
        (Kind::Symmetric, false) => blas.syr(case.triangle, alpha, x_view, target),
        (Kind::Symmetric, true) => blas.syr2(case.triangle, alpha, x_view, y_view, target),
        (_, false) => blas.her(case.triangle, alpha.parts()[0], x_view, target),
        (_, true) => blas.her2(case.triangle, alpha, x_view, y_view, target),
    }
    .unwrap();
    let mirror = |z: c64| if kind == Kind::Hermitian { z.conj() } else { z };
    let update = |i, j| match (kind, is_rank_two, alpha.to_c64()) {
        (Kind::General, _, alpha) => vec![(alpha * at(&x, 0, i), at(&y, 0, j))],
        (_, false, alpha) => {
            vec![((alpha + mirror(alpha)) / 2.0 * at(&x, 0, i), mirror(at(&x, 0, j)))]
        }
        (_, true, alpha) => vec![
            (alpha * at(&x, 0, i), mirror(at(&y, 0, j))),
            (mirror(alpha) * at(&y, 0, i), mirror(at(&x, 0, j))),
        ],
    };
    let ([_, width], places) = case.places();
    assert_matches(stream, &a.memory, &context, |[row, column]| {
        match places[row * width + column] {
            Some((i, j)) => sum_over(update(i, j).len(), |term| update(i, j)[term]).blend(
                1.0,
                1.0,
                a.meaning(i, j),
            ),
            None => sum_over(1, |_| (NAN, NAN)),
        }
    });
}

fn level3<T: Field>(blas: &Blas, case: Case) {
    let case = Case { storage: Storage::Full, ..case };
    let (Case { n, k, kind, side, beta, .. }, stream, alpha) =
        (case, blas.stream(), T::from_c64(ALPHA));
    let (a, context) = (Square::<T>::new(blas, case), format!("{case:?}"));
    let [b_layout, c_layout] =
        [1, 2].map(|i| case.arranged[i].of(if side == Side::Left { [n, k] } else { [k, n] }));
    let mut b = operand::<T, 2>(stream, b_layout, 1);
    let product = |b: &dyn Fn(usize, usize) -> c64, [i, j]: [usize; 2]| {
        sum_over(n, |l| {
            if side == Side::Left { (a.passed(i, l), b(l, j)) } else { (b(i, l), a.passed(l, j)) }
        })
    };
    let mut c = if beta == 0.0 { poisoned(stream, c_layout) } else { operand(stream, c_layout, 2) };
    let (triangle, scalar_beta) = (a.triangle(), T::from_f64(beta));
    match kind {
        Kind::General => {
            let other = operand::<T, 2>(stream, c_layout, 3);
            blas.geam(
                alpha,
                b.view().unwrap().conj(),
                scalar_beta,
                other.view().unwrap(),
                c.view_mut().unwrap(),
            )
            .unwrap();
            assert_matches(stream, &c, &context, |[i, j]| {
                sum_over(1, |_| (at(&b, i, j).conj(), c64::ONE)).blend(
                    alpha,
                    beta,
                    at(&other, i, j),
                )
            });
            let x = operand::<T, 2>(stream, case.arranged[0].of([1, n]), 4);
            blas.dgmm(side, b.view().unwrap(), x.view().unwrap(), c.view_mut().unwrap()).unwrap();
            assert_matches(stream, &c, &context, |[i, j]| {
                sum_over(1, |_| (at(&b, i, j), at(&x, 0, if side == Side::Left { i } else { j })))
            });
        }
        Kind::Triangular(diagonal) => {
            blas.trmm(side, triangle, diagonal, alpha, a.full(), b.view_mut().unwrap()).unwrap();
            assert_matches(stream, &b, &context, |index| {
                product(&|i, j| at(&b, i, j), index).blend(alpha, 0.0, 0.0)
            });
            b.restore().unwrap();
            blas.trsm(side, triangle, diagonal, alpha, a.full(), b.view_mut().unwrap()).unwrap();
            assert_solves(blas, &b, |found, [i, j]| {
                product(found, [i, j]).blend(1.0, -alpha, at(&b, i, j))
            });
            let mut inverse = poisoned::<T, 2>(stream, case.arranged[2].of([n, n]));
            blas.trtri(triangle, diagonal, a.full(), inverse.view_mut().unwrap()).unwrap();
            assert_solves(blas, &inverse, |found, [i, j]| {
                sum_over(n, |l| (a.passed(i, l), found(l, j))).blend(1.0, -1.0, f64::from(i == j))
            });
        }
        _ => {
            let (b_view, c_view) = (b.view().unwrap(), c.view_mut().unwrap());
            match kind {
                Kind::Symmetric => {
                    blas.symm(side, triangle, alpha, a.full(), b_view, scalar_beta, c_view)
                }
                _ => blas.hemm(side, triangle, alpha, a.full(), b_view, scalar_beta, c_view),
            }
            .unwrap();
            assert_matches(stream, &c, &context, |[i, j]| {
                product(&|i, j| at(&b, i, j), [i, j]).blend(alpha, beta, at(&c, i, j))
            });
            rank_k::<T>(blas, case);
        }
    }
}

fn rank_k<T: Field>(blas: &Blas, case @ Case { n, k, kind, triangle, beta, .. }: Case) {
    let (mut c, is_rank_two) = (Square::<T>::new(blas, case), case.side == Side::Left);
    let [a, b] =
        [1, 2].map(|i| operand::<T, 2>(blas.stream(), case.arranged[i].of([n, k]), i as u64));
    let (a_view, b_view, c_view) =
        (a.view().unwrap(), b.view().unwrap(), c.memory.view_mut().unwrap());
    let (alpha, scalar_beta) =
        (if is_rank_two { T::from_c64(ALPHA) } else { T::from_f64(ALPHA.re) }, T::from_f64(beta));
    match (kind, is_rank_two) {
        (Kind::Symmetric, false) => blas.syrk(triangle, alpha, a_view, scalar_beta, c_view),
        (Kind::Symmetric, true) => blas.syr2k(triangle, alpha, a_view, b_view, scalar_beta, c_view),
        (_, false) => blas.herk(triangle, alpha.parts()[0], a_view, scalar_beta.parts()[0], c_view),
        (_, true) => blas.her2k(triangle, alpha, a_view, b_view, scalar_beta.parts()[0], c_view),
    }
    .unwrap();
    let (mirror, alpha) =
        (|z: c64| if kind == Kind::Hermitian { z.conj() } else { z }, alpha.to_c64());
    let term = |i, j, l: usize| match (is_rank_two, l.checked_sub(k)) {
        (false, _) => (alpha * at(&a, i, l), mirror(at(&a, j, l))),
        (true, None) => (alpha * at(&a, i, l), mirror(at(&b, j, l))),
        (true, Some(l)) => (mirror(alpha) * at(&b, i, l), mirror(at(&a, j, l))),
    };
    assert_matches(blas.stream(), &c.memory, &format!("a rank-k update, {case:?}"), |[i, j]| {
        match case.is_stored(i, j) {
            true => sum_over(if is_rank_two { 2 * k } else { k }, |l| term(i, j, l)).blend(
                1.0,
                beta,
                c.meaning(i, j),
            ),
            false => sum_over(1, |_| (NAN, NAN)),
        }
    });
}

fn case(largest: usize) -> impl Strategy<Value = Case> {
    use prop::sample::select;
    let sizes = (prop_oneof![1 => 0..3usize, 2 => 3..40usize, 2 => 64..largest], 1..24usize);
    let storage = prop_oneof![
        Just(Storage::Full),
        (0..70usize).prop_map(Storage::Band),
        Just(Storage::Packed)
    ];
    let kinds = [
        Kind::General,
        Kind::Symmetric,
        Kind::Hermitian,
        Kind::Triangular(Diagonal::Stored),
        Kind::Triangular(Diagonal::Unit),
    ];
    let choices = (
        select(kinds.to_vec()),
        select(vec![Triangle::Lower, Triangle::Upper]),
        select(vec![Side::Left, Side::Right]),
    );
    (
        sizes,
        storage,
        choices,
        any::<bool>(),
        select(vec![0.0, 1.0, -0.5]),
        [arrangement(), arrangement(), arrangement()],
    )
        .prop_map(|((n, k), storage, (kind, triangle, side), conjugates, beta, arranged)| {
            let storage = if kind == Kind::General && storage == Storage::Packed {
                Storage::Full
            } else {
                storage
            };
            Case { n, k, storage, kind, triangle, side, conjugates, beta, arranged }
        })
}

proptest! {
    #![proptest_config(testkit::cases(120))]

    #[test]
    fn level_two_in_any_storage_and_type(case in case(200), element in 0..4usize) {
        handles().iter().for_each(|blas| [level2::<f32>, level2::<f64>, level2::<c32>, level2::<c64>][element](blas, case));
    }
}

proptest! {
    #![proptest_config(testkit::cases(64))]

    #[test]
    fn level_three_in_any_layout_and_type(case in case(140), element in 0..4usize) {
        handles().iter().for_each(|blas| [level3::<f32>, level3::<f64>, level3::<c32>, level3::<c64>][element](blas, case));
    }
}

#[test]
fn gemv_on_long_rows_and_columns() {
    for blas in handles() {
        for (order, [rows, columns]) in
            [([1, 0], [5, 4500]), ([0, 1], [4500, 9]), ([0, 1], [40, 700])]
        {
            let a = operand::<f32, 2>(
                blas.stream(),
                Arrangement::aligned(order).of([rows, columns]),
                1,
            );
            let (x, mut y) = (
                operand::<f32, 2>(blas.stream(), [1, columns].into(), 2),
                poisoned(blas.stream(), [1, rows].into()),
            );
            blas.gemv(1.0, a.view().unwrap(), x.view().unwrap(), 0.0, y.view_mut().unwrap())
                .unwrap();
            assert_matches(blas.stream(), &y, "gemv", |[_, i]| {
                sum_over(columns, |j| (at(&a, i, j), at(&x, 0, j)))
            });
        }
    }
}
