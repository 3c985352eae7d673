use proptest::prelude::*;
use wavelane_sparse::{Error, HostCsr, market};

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
        ("1 1 4", "1 2 -0.5", "line 1: both (2, 1) and (1, 2) are listed"),
        ("2 2 3\n", "2 3 3\n", "line 3: a 2 × 3 matrix cannot have a symmetry"),
        (
            "2 2 3\n",
            "99999999999 2 3\n",
            "line 3: 99999999999 rows are more than the limit of 2147483647",
        ),
        ("symmetric", "skew-symmetric", "line 4: a skew-symmetric matrix has only zeros"),
        ("real", "complex", "line 1: complex matrices are not supported"),
        ("%%MatrixMarket", "", "line 1: expected a banner"),
    ] {
        for ending in ["\n", "\r\n"] {
            let error =
                read(CLEAN.replace(from, to).replace('\n', ending)).unwrap_err().to_string();
            assert!(error.starts_with(message), "{error}");
        }
    }
    assert!(read([0x1f, 0x8b, 8]).unwrap_err().to_string().contains("cannot read further"));
}

#[test]
fn vectors_read_back_exactly() {
    let (vector, mut file) = ([0.1, -1e-300, 0.0], Vec::new());
    market::write_vector(&mut file, &vector).unwrap();
    assert_eq!(market::read_vector::<f64>(&file[..]).unwrap(), vector);
    assert_eq!(market::read_vector::<f64>(&b"# b\n0.1\r\n-1e-300\n\n0"[..]).unwrap(), vector);
    assert!(market::read_vector::<f64>(CLEAN.as_bytes()).is_err());
}

proptest! {
    #![proptest_config(testkit::cases(2000))]

    #[test]
    fn a_mutated_file_is_read_whole_or_refused(changes in prop::collection::vec((0..CLEAN.len(), "[-0-9 .e%\n\r]"), 1..4)) {
        let mut text = CLEAN.to_owned();
        for (position, character) in changes {
            text.replace_range(position..=position, &character);
        }
        match read(&text) {
            Ok(matrix) => prop_assert!(matrix.triplets().all(|(_, column, _)| column < matrix.shape()[1])),
            Err(error) => prop_assert!(error.to_string().starts_with("line "), "{error}"),
        }
    }
}
