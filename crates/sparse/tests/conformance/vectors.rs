//! Vectors, as people and their programs save them.

use wavelane_sparse::market::{self, Columns};
use wavelane_sparse::{Result, c64};

fn read(text: &str) -> Result<Vec<f64>> {
    Columns::read(text.as_bytes(), Some(3))?.into_vector()
}

#[test]
fn titles_and_index_columns_are_passed_over() {
    for text in [
        "rhs\n6\n7.5\n-8\n",
        "Load case 2, in kN\n\nb\n6\n7.5\n-8\n",
        "#Loads!\n\"6\"\n\"7.5\"\n\"-8\"\n,,\n",
        ",0\n0,6\n1,7.5\n2,-8\n",
        "0,6.0\n1,7.5\n2,-8.0\n",
        "\t0\n0\t6\n1\t7.5\n2\t-8\n",
        "\tb\n0\t6\n1\t7.5\n2\t-8\n",
        "\"\",\"x\"\n\"1\",6\n\"2\",7.5\n\"3\",-8\n",
        "node;force\n1;6\n2;7.5\n3;-8\n",
        "Loads\n%%MatrixMarket matrix array real general\n3 1\n6\n7.5\n-8\n",
    ] {
        assert_eq!(
            read(text).map_err(|error| error.to_string()),
            Ok(vec![6.0, 7.5, -8.0]),
            "{text}"
        );
    }
}

#[test]
fn a_missing_or_ambiguous_value_is_named() {
    for (text, cause) in [
        ("6\n#N/A\n7\n8\n", "line 2: '#N/A' is not a number: it is a spreadsheet's error"),
        ("#DIV/0!\n6\n7\n8\n", "line 1: '#DIV/0!' is not a number"),
        ("NA\n6\n7\n8\n", "line 1: 'NA' is not a number"),
        ("O.5\n6\n7\n", "needs 3; 'O.5' was taken for a title"),
        (",0\n0,6\n1,\n2,8\n", "line 3: expected 2 numbers"),
        (",0\n0,6\n2,7\n1,8\n", "does not count the rows in order"),
        ("0\n6\n7\n8\n", "header=False"),
        ("0,5\n1,5\n2,5\n", "line 1: '0,5' is not a number: write a decimal point"),
        ("Load, in kN\n0,5\n1,5\n2,5\n", "line 2: '0,5' is not a number"),
        ("1,234.5\n2,345.6\n3,456.7\n", "no thousands separator"),
        ("1 2\n2 3\n3 4\n", "if the first is an index"),
        (&"1\n".repeat(99), "line 8: there are more values than the 3"),
    ] {
        let error = read(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn complex_numbers_are_read_in_their_usual_spellings() {
    for text in
        [" (1.0e+00+2.0e-01j)\n (0-3j)\n", "1+.2i\n-3i\n", "1 0.2\n0 -3\n", "re,im\n1,.2\n0,-3\n"]
    {
        assert!(Columns::read(text.as_bytes(), None).unwrap().is_complex_vector(), "{text}");
        let expected = [c64::new(1.0, 0.2), c64::new(0.0, -3.0)];
        assert_eq!(market::read_vector::<c64>(text.as_bytes()).unwrap(), expected);
    }
}

#[test]
fn a_file_may_hold_several_vectors() {
    for text in [
        "%%MatrixMarket matrix array real general\n2 3\n1\n2\n3\n4\n5\n6\n",
        "1 3 5\n2 4 6\n",
        "1,3,5\n2,4,6\n",
        ",0,1,2\n0,1,3,5\n1,2,4,6\n",
    ] {
        let vectors = Columns::read(text.as_bytes(), Some(2)).unwrap().into_vectors::<f64>();
        assert_eq!(vectors.unwrap(), [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], "{text}");
    }
}
