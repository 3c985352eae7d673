use proptest::prelude::*;
use wavelane_sparse::market::{self, Listing, Reader, Symmetry, Values, Writer};
use wavelane_sparse::{Error, Field, Generator, HostCsr, c64};

use crate::kit::dense;

const CLEAN: &str =
    "%%MatrixMarket matrix coordinate real symmetric\n% a note\n2 2 3\n1 1 4\n2 1 -0.5\n2 2 30\n";

fn read(text: impl AsRef<[u8]>) -> Result<HostCsr<f64>, Error> {
    market::read(text.as_ref())
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let expected =
        HostCsr::from_triplets([2, 2], [(0, 0, 4.0), (0, 1, -0.5), (1, 0, -0.5), (1, 1, 30.0)])
            .unwrap();
    let utf16 =
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_eq!(read(utf16).unwrap(), expected);
    for text in [
        CLEAN.to_owned(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', " \n\n "),
        CLEAN.replace(' ', "\t "),
        CLEAN.to_uppercase(),
        format!("\u{feff}{}", CLEAN.trim_end()),
        CLEAN.replace("30", "3.D+01").replace("-0.5", "-.5"),
        CLEAN.replace("2 1 ", "1 2 "),
        CLEAN.replace("2 2 3\n", "2 2 4\n").replace("2 2 30", "2 2 10\n2 2 20"),
        "%%MatrixMarket matrix array double symmetric\n2 2\n4\n-0.5\n30\n".to_owned(),
    ] {
        assert_eq!(read(&text).unwrap(), expected, "{text:?}");
    }
}

#[test]
fn a_damaged_or_ambiguous_file_gets_its_line_and_cause() {
    for (from, to, message) in [
        ("2 2 30\n", "", "line 5: the header promises 3 entries, and the file ends after 2"),
        ("2 2 3\n", "2 2 2\n", "line 6: the header promises 2 entries, and there are more"),
        ("1 1 4", "0 1 4", "line 4: the row is 0, but indices start at 1"),
        ("1 1 4", "1 3 4", "line 4: column 3 is past the last, 2"),
        ("1 1 4", "1 1", "line 4: expected a row, a column and a value"),
        ("1 1 4", "1 1 4e999", "line 4: 4e999 is too large for f64"),
        ("-0.5", "-0,5", "line 5: '-0,5' is not a number: write a decimal point"),
        ("1 1 4", "1 2 -0.5", "line 5: (2, 1) mirrors (1, 2) of line 4"),
        ("2 2 3\n", "2 3 3\n", "line 3: a 2 × 3 matrix cannot be symmetric"),
        (
            "2 2 3\n",
            "99999999999 2 3\n",
            "line 3: 99999999999 rows are more than the limit of 2147483647",
        ),
        (
            "2 2 3\n",
            "2000000000 2000000000 3\n",
            "line 3: a side of 2000000000 is more than the limit of 67108912",
        ),
        ("2 2 3\n", "2 2 99999999999\n", "line 3: 99999999999 entries are more than the limit"),
        ("2 2 3\n", "2 2 -3\n", "line 3: '-3' is not a whole number"),
        ("1 1 4", "1 1 4 5", "line 4: expected a row, a column and a value, and found '1 1 4 5'"),
        ("1 1 4", "1 1.5 4", "line 4: '1.5' is not a whole number"),
        ("1 1 4", "#REF! 1 4", "line 4: '#REF!' is not a whole number"),
        ("1 1 4", "1 1 4e", "line 4: '4e' is not a number"),
        ("1 1 4", "1 1 --4", "line 4: '--4' is not a number"),
        ("1 1 4", "1 1-4", "line 4: expected a row"),
        ("symmetric", "skew-symmetric", "line 4: a skew-symmetric matrix has only zeros"),
        ("real", "complex", "line 1: the values are complex, and f64 is real"),
        ("%%MatrixMarket", "", "line 1: expected a banner"),
    ] {
        for ending in ["\n", "\r\n"] {
            let error =
                read(CLEAN.replace(from, to).replace('\n', ending)).unwrap_err().to_string();
            assert!(error.starts_with(message), "{error}");
        }
    }
    let complex = "%%MatrixMarket matrix array complex hermitian\n2 2\n1 0\n\n2 3\n4 5\n";
    let error = market::read::<c64>(complex.as_bytes()).unwrap_err().to_string();
    assert_eq!(error, "line 6: a hermitian matrix has only real numbers on its diagonal");
    assert_eq!(read("").unwrap_err().to_string(), "line 1: the file is empty");
    let endless = format!("{CLEAN}%{}", " ".repeat(3 << 20));
    assert!(read(endless).unwrap_err().to_string().starts_with("line 7: it is longer than"));
}

#[test]
fn scipys_unsigned_integers_are_read() {
    let file = "%%MatrixMarket matrix coordinate unsigned-integer general\n1 2 1\n1 2 200\n";
    assert_eq!(read(file).unwrap(), dense(&[[0.0, 200.0]]));
}

fn written<T: Field>(writer: Writer, matrix: &HostCsr<T>) -> Result<Vec<u8>, Error> {
    let mut file = Vec::new();
    writer.write(&mut file, matrix).map(|()| file)
}

#[test]
fn a_file_of_many_blocks_keeps_its_line_numbers() {
    let matrix = Generator::Poisson3d(36).generate::<f64>().unwrap();
    let text = String::from_utf8(written(Writer::new(), &matrix).unwrap()).unwrap();
    for ending in ["\r\n", "\r", "\n\n"] {
        let mut text = text.replace('\n', ending);
        assert!(text.len() > 4 << 20 && read(&text).unwrap() == matrix);
        text.insert(text.trim_end().len(), 'x');
        let line = (matrix.nnz() + 1) * if ending == "\n\n" { 2 } else { 1 } + 1;
        assert_eq!(
            read(&text).unwrap_err().to_string(),
            format!("line {line}: '6e0x' is not a number")
        );
    }
}

#[test]
fn indices_of_every_length_are_read() {
    let columns = [1, 98, 705, 4321, 90_807, 123_456, 7_654_321, 65_432_109];
    let lines = columns.map(|column| format!("1 {column} -2.5\n1 00{column} .5\n")).concat();
    let matrix =
        read(format!("%%MatrixMarket matrix coordinate real general\n1 67000000 16\n{lines}"));
    assert!(matrix.unwrap().row(0).eq(columns.map(|column| (column - 1, -2.0))));
}

#[test]
fn a_truncated_or_damaged_gzip_file_is_refused() {
    let matrix = Generator::Poisson2d(9).generate::<f64>().unwrap();
    let mut file = written(Writer::new().gzip(), &matrix).unwrap();
    assert_eq!(read(&file).unwrap(), matrix);
    let is_refused =
        |file: &[u8]| read(file).unwrap_err().to_string().contains("truncated or damaged");
    assert!([3, file.len() / 2, file.len() - 1].iter().all(|&length| is_refused(&file[..length])));
    let checksum = file.len() - 6;
    file[checksum] ^= 1;
    assert!(is_refused(&file));
}

#[test]
fn every_form_is_written_and_read_back() {
    let full = |lower: c64, upper: c64, middle: f64| {
        let entries =
            [(0, 0, middle.into()), (0, 1, upper), (1, 0, lower), (1, 1, c64::from(2.0 * middle))];
        HostCsr::from_triplets([2, 2], entries).unwrap()
    };
    for (values, value) in [
        (Values::Integer, 3.0.into()),
        (Values::Real, 0.1.into()),
        (Values::Complex, c64::new(1e-300, -0.7)),
    ] {
        for (symmetry, matrix) in [
            (Symmetry::General, full(value, c64::ONE, 5.0)),
            (Symmetry::Symmetric, full(value, value, 5.0)),
            (Symmetry::SkewSymmetric, full(value, -value, 0.0)),
            (Symmetry::Hermitian, full(value, value.conj(), 5.0)),
        ] {
            for listing in [Listing::Coordinate, Listing::Array] {
                let file = written(
                    Writer::new().listing(listing).values(values).symmetry(symmetry),
                    &matrix,
                );
                if symmetry == Symmetry::Hermitian && values != Values::Complex {
                    assert!(file.unwrap_err().to_string().contains("Matrix Market has no"));
                    continue;
                }
                let file = file.unwrap();
                let reader = Reader::new(&file[..]).unwrap();
                let header = *reader.header();
                assert_eq!(
                    (header.listing, header.values, header.symmetry),
                    (listing, values, symmetry)
                );
                let back = reader.read::<c64>().unwrap();
                assert!(
                    matrix
                        .triplets()
                        .all(|(i, j, value)| back.get(i, j).unwrap_or_default() == value)
                );
            }
        }
    }
    let pattern = written(Writer::new().values(Values::Pattern), &dense(&[[0.0, 2.5]])).unwrap();
    assert_eq!(pattern, b"%%MatrixMarket matrix coordinate pattern general\n1 2 1\n1 2\n");
}

#[test]
fn the_writer_neither_guesses_nor_loses() {
    let (matrix, folder) = (dense(&[[1.0, -2.5], [2.5, 3.0]]), tempfile::tempdir().unwrap());
    let path = folder.path().join("a.mtx.gz");
    Writer::new().save(&path, &matrix).unwrap();
    for (writer, message) in [
        (Writer::new().symmetry(Symmetry::SkewSymmetric), "not skew-symmetric at (0, 0)"),
        (Writer::new().symmetry(Symmetry::Symmetric), "not symmetric at (0, 1)"),
        (Writer::new().values(Values::Integer), "not integer at (0, 1)"),
    ] {
        assert!(writer.save(&path, &matrix).unwrap_err().to_string().contains(message));
    }
    assert!(std::fs::read(&path).unwrap().starts_with(&[0x1f, 0x8b]));
    assert_eq!(market::open(&path).ok(), Some(matrix));
}

#[test]
fn vectors_read_back_exactly() {
    let (vector, folder) = ([0.1, -1e-300, 0.0], tempfile::tempdir().unwrap());
    market::save_vector(folder.path().join("b"), &vector).unwrap();
    for file in [
        &std::fs::read(folder.path().join("b")).unwrap()[..],
        b"# b\n0.1\r\n-1D-300\n\n0",
        b"%%MatrixMarket vector coordinate real general\n3 2\n2 -1e-300\n1 .1",
        b"%%MatrixMarket matrix array real general\n1 3\n.1\n-1e-300\n0",
    ] {
        assert_eq!(market::read_vector::<f64>(file).unwrap(), vector);
    }
    assert_eq!(market::read_vector::<c64>(&b"1 2\n"[..]).unwrap(), [c64::new(1.0, 2.0)]);
    for file in [CLEAN, "1\n2,5\n", "1 2\n"] {
        assert!(market::read_vector::<f64>(file.as_bytes()).is_err());
    }
}

const SEEDS: [&str; 4] = [
    CLEAN,
    "%%MatrixMarket matrix array complex hermitian\n2 2\n1 0\n2 3\n4 0\n",
    "%%MatrixMarket matrix array real skew-symmetric\n3 3\n1\n2\n3\n",
    "%%MatrixMarket matrix coordinate pattern general\n12 10 2\n11 1\n2 10\n",
];

proptest! {
    #![proptest_config(testkit::cases(4000))]

    #[test]
    fn a_mutated_file_is_read_whole_or_refused(
        seed in prop::sample::select(&SEEDS[..]),
        changes in prop::collection::vec((0..48usize, 0..3usize, "[-0-9 .,eD%\n\ré]{0,2}|9{12}"), 1..4),
    ) {
        let mut file = seed.as_bytes().to_vec();
        for (from_end, removed, added) in changes {
            let end = file.len() - from_end;
            file.splice(end.saturating_sub(removed)..end, added.bytes());
        }
        match market::read::<c64>(&file[..]) {
            Ok(matrix) => prop_assert!(matrix.triplets().all(|(i, j, value)| j < matrix.shape()[1] && matrix.get(i, j) == Some(value))),
            Err(error) => prop_assert!(error.to_string().starts_with("line "), "{error}"),
        }
    }
}
