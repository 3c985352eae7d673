//! Other crates' matrices in and out.

use wavelane_sparse::HostCsr;

/// It has an empty row and an explicit zero.
fn sample() -> HostCsr<f64> {
    HostCsr::from_triplets([3, 4], [(0, 3, 1.0), (0, 1, 2.0), (2, 0, 0.0), (2, 3, 4.0)]).unwrap()
}

#[cfg(feature = "sprs")]
#[test]
fn sprs_by_rows_and_columns() {
    let theirs = sprs::CsMat::try_from(&sample()).unwrap();
    assert_eq!((theirs.shape(), theirs.get(0, 3), theirs.nnz()), ((3, 4), Some(&1.0), 4));
    assert_eq!(HostCsr::try_from(theirs.view()).unwrap(), sample());
    assert_eq!(HostCsr::try_from(theirs.to_csc().view()).unwrap(), sample());
    let last_row = HostCsr::try_from(theirs.slice_outer(2..)).unwrap();
    assert_eq!(Vec::from_iter(last_row.triplets()), [(0, 0, 0.0), (0, 3, 4.0)]);
}

#[cfg(feature = "faer")]
#[test]
fn faer_by_rows_and_columns() {
    let by_rows = faer::sparse::SparseRowMat::try_from(&sample()).unwrap();
    let by_columns = faer::sparse::SparseColMat::try_from(&sample()).unwrap();
    assert_eq!(
        (by_rows.val(), by_columns.val()),
        (&[2.0, 1.0, 0.0, 4.0][..], &[0.0, 2.0, 1.0, 4.0][..])
    );
    assert_eq!(HostCsr::try_from(by_rows.as_ref()).unwrap(), sample());
    assert_eq!(HostCsr::try_from(by_columns.as_ref()).unwrap(), sample());
}
