//! Shares from files, generators and arrays, against the whole matrix.

use wavelane_sparse::distributed::{HostShare, Partition, Ranks};
use wavelane_sparse::market::{self, Listing, Reader, Symmetry, Writer};
use wavelane_sparse::{Field, Generator, HostCsr, Result, c64};

use super::{on_ranks, uneven};
use crate::kit::{drawn, model};

#[track_caller]
fn assert_share_of<T: Field>(share: &HostShare<T>, whole: &HostCsr<T>) {
    assert_eq!(share.nnz(), whole.nnz() as u64);
    for (position, row) in share.partition().own().enumerate() {
        let mut found: Vec<_> = share.row(position).map(|(j, value)| (j as usize, value)).collect();
        found.sort_by_key(|entry| entry.0);
        assert_eq!(found, Vec::from_iter(whole.row(row as usize)), "row {row}");
    }
}

fn read(ranks: &Ranks, text: &[u8]) -> Result<HostShare<c64>> {
    let reader = Reader::new(text)?;
    let rows = uneven(ranks, reader.header().shape[0]);
    reader.read_share(&rows)
}

/// Puts each part in another block of the file, and so on another rank.
fn spaced(parts: &[&str]) -> Vec<u8> {
    parts.join(&format!("%{}\n", "-".repeat(1 << 16)).repeat(8)).into()
}

#[test]
fn generators_and_arrays_give_the_rows_of_the_whole() {
    on_ranks(&[4], |ranks| {
        for name in ["poisson2d:1", "poisson3d:5", "block27:3", "rmat:6"] {
            let generator: Generator = name.parse().unwrap();
            let rows = uneven(ranks, generator.side().unwrap() as usize);
            let share = generator.generate_share::<f32>(&rows).unwrap();
            assert_share_of(&share, &generator.generate().unwrap());
        }
        let rows = Partition::even(ranks, 4);
        let (own, next) = (ranks.rank() as i64, (ranks.rank() as i64 + 1) % 4);
        let share = HostShare::from_arrays(&rows, &[0, 3], &[next, own, next], &[1.0, 5.0, 2.0]);
        let ring = (0..4).flat_map(|i| [(i, i, 5.0), (i, (i + 1) % 4, 3.0)]);
        assert_share_of(&share.unwrap(), &HostCsr::from_triplets([4, 4], ring).unwrap());

        let vast = Partition::even_blocks(ranks, 3 << 40, 3);
        assert_eq!((vast.own_len(), vast.owner((3 << 40) - 1)), (3 << 38, Some(3)));
        let error = HostShare::<f64>::from_triplets(&vast, []).unwrap_err();
        assert!(error.to_string().contains("more than the limit"), "{error}");
    });
}

#[test]
fn files_are_read_in_shares_with_the_serial_values_and_errors() {
    on_ranks(&[3], |ranks| {
        let (values, mut files) = (drawn::<c64>(150 * 150, 1), vec![Vec::new(); 2]);
        let dense = values.iter().enumerate().map(|(at, &value)| (at / 150, at % 150, value));
        let dense = HostCsr::from_triplets([150; 2], dense).unwrap();
        Writer::new().listing(Listing::Array).write(&mut files[0], &dense).unwrap();
        let real = model::<f64>(6, 1.0, 0.0);
        Writer::new().symmetry(Symmetry::Symmetric).gzip().write(&mut files[1], &real).unwrap();
        let banner = "%%MatrixMarket matrix coordinate complex hermitian\n4 4 3\n";
        let skew = "%%MatrixMarket matrix array real skew-symmetric\n3 3\n1\n";
        files.push(spaced(&[skew, "2\n", "3"]));
        files.push(spaced(&[banner, "4 1 1 2\n", "2 3 3 4\n", "4 1 5 6\n"]));
        for file in files {
            assert_share_of(&read(ranks, &file).unwrap(), &market::read(&file[..]).unwrap());
        }

        for faulty in [
            ["4 1 1 2\n", "2 x 3 4\n", "9 9 9 9\n"],
            ["4 1 1 2\n", "2 2 3 4\n", "3 1 5 6\n"],
            ["4 1 1 2\n", "2 2 3 0\n", "1 4 1 -2\n"],
            ["4 1 1 2\n", "2 2 3 0\n3 3 1 0\n", "1 1 1 0\n"],
            ["4 1 1 2\n", "", "1 1 1 0\n"],
        ] {
            let file = spaced(&[&[banner][..], &faulty].concat());
            let expected = market::read::<c64>(&file[..]).unwrap_err().to_string();
            let found = read(ranks, &file).unwrap_err().to_string();
            assert!(
                found.starts_with("rank ") && found.ends_with(&expected),
                "{found}; {expected}"
            );
        }
        let copy = format!("{banner}1 1 1 0\n2 2 1 0\n3 3 {} 0\n", ranks.rank() / 2);
        let error = read(ranks, copy.as_bytes()).unwrap_err().to_string();
        assert!(error.ends_with("file: it differs between ranks 0 and 2"), "{error}");
    });
}
