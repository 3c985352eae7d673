//! Building matrices, and the operations that make new patterns.

use std::collections::BTreeMap;

use proptest::prelude::*;
use wavelane_sparse::{Error, Field, Format, Generator, HostCsr, Permutation, c64};

use crate::formats::matrix;
use crate::kit::{dense, drawn, handles, in_every_type};

type Entries = BTreeMap<(usize, usize), c64>;

fn summed(triplets: impl Iterator<Item = (usize, usize, c64)>) -> Entries {
    let mut entries = Entries::new();
    triplets.for_each(|(i, j, value)| *entries.entry((i, j)).or_default() += value);
    entries
}

/// The entries must also come in order, and once each.
#[track_caller]
fn assert_holds(matrix: HostCsr<c64>, triplets: impl Iterator<Item = (usize, usize, c64)>) {
    let found = matrix.triplets().map(|(i, j, value)| ((i, j), value));
    assert_eq!(found.collect::<Vec<_>>(), summed(triplets).into_iter().collect::<Vec<_>>());
}

/// With small whole parts, so that every sum is exact.
fn triplets(side: usize) -> impl Strategy<Value = Vec<(usize, usize, c64)>> {
    let value = (-3..4i8, -3..4i8).prop_map(|(re, im)| c64::new(re.into(), im.into()));
    prop::collection::vec((prop_oneof![Just(1), 0..side], 0..side, value), 0..150)
}

pub fn shuffled(length: usize, seed: u64) -> Permutation {
    let mut order: Vec<_> = (0..length).collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut order);
    Permutation::new(&order).unwrap()
}

proptest! {
    #![proptest_config(testkit::cases(64))]

    #[test]
    fn operations_agree_with_their_definitions(left in triplets(40), right in triplets(40), seed: u64) {
        let [a, b] = [&left, &right].map(|own| HostCsr::from_triplets([40; 2], own.clone()).unwrap());
        assert_holds(a.clone(), left.iter().copied());
        assert_holds(a.transpose()?, left.iter().map(|&(i, j, value)| (j, i, value)));
        assert_holds(a.adjoint()?, left.iter().map(|&(i, j, value)| (j, i, value.conj())));

        let times = |factor| move |&(i, j, value): &(usize, usize, c64)| (i, j, factor * value);
        let terms = left.iter().map(times(c64::I)).chain(right.iter().map(times(-c64::ONE)));
        assert_holds(HostCsr::sum(c64::I, &a, -c64::ONE, &b)?, terms);
        let terms = left.iter().flat_map(|&(i, k, x)| right.iter().filter(move |y| y.0 == k).map(move |y| (i, y.1, x * y.2)));
        assert_holds(HostCsr::product(&a, &b)?, terms);

        let (rows, columns) = (shuffled(40, seed), shuffled(40, !seed));
        let moved = |order: &Permutation, old| order.iter().position(|from| from == old).unwrap();
        let terms = left.iter().map(|&(i, j, value)| (moved(&rows, i), moved(&columns, j), value));
        assert_holds(a.permute(&rows, &columns)?, terms);
    }
}

#[test]
fn the_device_agrees_with_the_host() {
    fn check<T: Field>() {
        // Whole numbers, so that every sum is exact, and a row that takes several tiles.
        let whole = |value: T| {
            T::from_c64(c64::new(
                (4.0 * value.to_c64().re).round(),
                (4.0 * value.to_c64().im).round(),
            ))
        };
        let [a, b, c] =
            [(&[3, 0, 1100, 7][..], 1100), (&[0, 5, 9, 1100], 1100), (&[2; 1100], 1300)]
                .map(|(lengths, columns)| matrix::<T>(lengths, columns, false).map(whole).unwrap());
        let (rows, columns, alpha) =
            (shuffled(4, 1), shuffled(1100, 2), T::from_c64(c64::new(2.0, 1.0)));
        for sparse in handles::<T>() {
            let [own_a, own_b, own_c] = [(&a, Format::Hyb), (&b, Format::Csr), (&c, Format::Ell)]
                .map(|(host, format)| sparse.upload_as(host, format).unwrap());
            for (found, expected) in [
                (sparse.sum(alpha, &own_a, -T::ONE, &own_b), HostCsr::sum(alpha, &a, -T::ONE, &b)),
                (sparse.product(&own_a, &own_c), HostCsr::product(&a, &c)),
                (sparse.permute(&own_a, &rows, &columns), a.permute(&rows, &columns)),
                (sparse.transpose(&own_a), a.transpose()),
            ] {
                assert!(sparse.download(&found.unwrap()).unwrap() == expected.unwrap());
            }
            assert!(matches!(sparse.product(&own_a, &own_b), Err(Error::Shape { .. })));
        }
    }
    in_every_type!(check());
}

#[test]
fn many_triplets_in_any_order_give_one_matrix() {
    let sorted = Generator::Poisson3d(30).generate::<f64>().unwrap();
    let halves = || sorted.triplets().map(|(i, j, value)| (i, j, value / 2.0));
    let mut triplets: Vec<_> = halves().chain(halves()).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut triplets);
    assert!(HostCsr::from_triplets(sorted.shape(), triplets).unwrap() == sorted);
}

#[test]
fn raw_arrays_are_sorted_and_checked() {
    let build = |offsets: &[i64], columns: &[i32]| {
        HostCsr::from_arrays([3, 3], offsets, columns, vec![1.0, 2.0, 3.0, 4.0])
    };
    let (unsorted, identity) =
        (build(&[0, 3, 4, 4], &[2, 0, 2, 1]).unwrap(), crate::kit::diagonal(&[1.0; 3]));
    assert_eq!(unsorted, dense(&[[2.0, 0.0, 4.0], [0.0, 4.0, 0.0], [0.0; 3]]));
    let sum = HostCsr::sum(1.0, &unsorted, 1.0, &identity).unwrap();
    assert_eq!(sum, dense(&[[3.0, 0.0, 4.0], [0.0, 5.0, 0.0], [0.0, 0.0, 1.0]]));
    for (offsets, columns, message) in [
        (&[1, 3, 4, 5][..], &[0, 1, 2, 0][..], "the offsets must run from 0 to 4"),
        (&[0, 3, 2, 4], &[0, 1, 2, 0], "row 1 ends before it starts"),
        (&[0, 1 << 32, 4, 4], &[0, 1, 2, 0], "row 1 ends before it starts"),
        (&[0, 3, 4, 4], &[0, 1, -1, 0], "entry 2 lies outside the 3 columns"),
        (&[0, 3, 4], &[0, 1, 2, 0], "the number of offsets is 3"),
        (&[0, 3, 4, 4], &[0, 1, 2], "the number of column indices is 3"),
    ] {
        let error = build(offsets, columns).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    let wide = dense(&[[1.0, 2.0]]);
    assert!(matches!(HostCsr::product(&wide, &wide), Err(Error::Shape { .. })));
    assert!(matches!(HostCsr::sum(1.0, &wide, 1.0, &identity), Err(Error::Shape { .. })));
    assert!(wide.reverse_cuthill_mckee().is_err() && Permutation::new(&[1, 1]).is_err());
}

#[test]
fn reverse_cuthill_mckee_recovers_a_narrow_band() {
    // Two grids, and between them a vertex without edges.
    let grid = Generator::Poisson2d(20).generate::<f64>().unwrap();
    let copies =
        grid.triplets().flat_map(|(i, j, value)| [(i, j, value), (i + 401, j + 401, value)]);
    let reorder = |a: &HostCsr<f64>, order: Permutation| a.permute(&order, &order).unwrap();
    let band = |a: &HostCsr<f64>| a.triplets().map(|(i, j, _)| i.abs_diff(j)).max().unwrap();
    let scrambled = reorder(&HostCsr::from_triplets([801; 2], copies).unwrap(), shuffled(801, 1));
    let ordered = reorder(&scrambled, scrambled.reverse_cuthill_mckee().unwrap());
    assert!(band(&scrambled) > 700 && band(&ordered) <= 21, "{}", band(&ordered));
}

#[test]
fn scattering_undoes_gathering() {
    fn check<T: Field>() {
        let (order, values) = (shuffled(1000, 1), drawn::<T>(1000, 1));
        for sparse in handles::<T>() {
            let (stream, indices) =
                (sparse.stream(), sparse.upload_indices(order.iter(), 1000).unwrap());
            assert!(sparse.download_indices(&indices).unwrap().into_iter().eq(order.iter()));
            let (x, mut y, mut back) = (
                stream.upload(&values).unwrap(),
                stream.zeros(1000).unwrap(),
                stream.zeros(1000).unwrap(),
            );
            sparse.gather(&indices, &x, &mut y).unwrap();
            sparse.scatter(&indices, &y, &mut back).unwrap();
            assert!(
                stream.download(&y).unwrap().into_iter().eq(order.iter().map(|old| values[old]))
            );
            assert!(stream.download(&back).unwrap() == values);

            let twice = sparse.upload_indices([7, 7], 1000).unwrap();
            sparse.gather(&twice, &x, y.slice_mut(..2).unwrap()).unwrap();
            assert_eq!(stream.download(y.slice(..2).unwrap()).unwrap(), [values[7]; 2]);
            let error = sparse.scatter(&twice, x.slice(..2).unwrap(), &mut y).unwrap_err();
            assert_eq!(error.to_string(), "invalid indices: 7 occurs more than once");
            assert!(sparse.upload_indices([3], 3).is_err());
        }
    }
    in_every_type!(check());
}
