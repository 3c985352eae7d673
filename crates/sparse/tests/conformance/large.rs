//! Sizes past 2³¹.

use wavelane_sparse::{Error, Format, HostCsr};

use crate::kit::{apply, cpu, is_roomy, real_handles};

#[test]
fn a_derived_size_does_not_wrap() {
    // 2¹⁶ rows of 2¹⁶ slots are zero in 32 bits.
    let host = HostCsr::from_triplets([1 << 16; 2], (0..1 << 16).map(|j| (0, j, 1f32))).unwrap();
    for format in [Format::Ell, Format::Dia, Format::Dense] {
        let error = cpu().upload_as(&host, format).unwrap_err();
        assert!(matches!(error, Error::TooMuchPadding { slots: 0x1_0000_0000, .. }), "{error}");
    }
    let error = HostCsr::<f32>::from_triplets([1 << 31, 1], []).unwrap_err();
    assert!(matches!(error, Error::TooLarge { what: "rows", .. }), "{error}");
}

#[test]
fn over_two_billion_entries() {
    const ROWS: usize = (1 << 23) + (1 << 12);
    const LENGTH: usize = 256;
    let handles: Vec<_> = real_handles().into_iter().filter(is_roomy).collect();
    if handles.is_empty() {
        return testkit::skip("it needs 60 GiB of memory");
    }
    // Every row is full, with ones but for its first value.
    let offsets: Vec<_> = (0..=ROWS).map(|row| row * LENGTH).collect();
    let (columns, mut values) =
        ((0..=u8::MAX).collect::<Vec<_>>().repeat(ROWS), [1f32; LENGTH].repeat(ROWS));
    (0..ROWS).for_each(|row| values[row * LENGTH] = (row % 1000) as f32);
    let host = HostCsr::from_arrays([ROWS, LENGTH], &offsets, &columns, values).unwrap();
    assert!(host.nnz() > 1 << 31);
    for sparse in handles {
        let mut a = sparse.upload_as(&host, Format::Csr).unwrap();
        for format in [Format::Csr, Format::Coo, Format::Ell, Format::Csr, Format::Dense] {
            sparse.convert(&mut a, format).unwrap();
            let y = apply(&sparse, &a, &[1.0; LENGTH]);
            assert!((0..ROWS).all(|row| y[row] == (row % 1000 + LENGTH - 1) as f32), "{format}");
        }
    }
}
