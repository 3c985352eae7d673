//! `wavelane solve` on systems as simulation codes and scripts save them.

use npyz::Order;
use wavelane_hal::{Device, c64};
use wavelane_sparse::market::Writer;
use wavelane_sparse::{Generator, HostCsr};

use crate::shell::Shell;

const SIDE: usize = 14;

/// A folder whose a.mtx is a Laplacian, with each entry changed.
fn with_laplacian(change: impl Fn(usize, usize, f64) -> f64) -> Shell {
    let plain = Generator::Poisson2d(SIDE as u32).generate::<f64>().unwrap();
    let triplets = plain.triplets().map(|(i, j, value)| (i, j, change(i, j, value)));
    let (shell, a) = (Shell::on(Device::cpu()), HostCsr::from_triplets(plain.shape(), triplets));
    Writer::new().save(shell.path("a.mtx"), &a.unwrap()).unwrap();
    shell
}

#[test]
fn penalty_rows_do_not_hide_the_interior() {
    let is_boundary = |i: usize| [i % SIDE, i / SIDE].iter().any(|at| at % (SIDE - 1) == 0);
    let shell = with_laplacian(|i, j, value| if i == j && is_boundary(i) { 1e30 } else { value });
    for flags in [
        "--precond jacobi",
        "",
        "--solver gmres --precond ilu0",
        "--mixed",
        "--mixed --precond amg",
    ] {
        shell.result(&format!("solve a.mtx {flags} --out x.npy"));
        assert!(shell.get::<f64>("x.npy").1.iter().all(|x| (x - 1.0).abs() < 1e-6), "{flags}");
    }
    let stopped = shell.run_with("solve a.mtx --precond jacobi --max-iter 3", &[]);
    assert!(stopped.status == 1 && stopped.stderr.contains("huge rows"), "{}", stopped.stderr);
}

#[test]
fn a_right_hand_side_may_have_a_title_an_index_or_complex_values() {
    let shell = Shell::on(Device::cpu());
    let write = |name, text| std::fs::write(shell.path(name), text).unwrap();
    write("a.mtx", "%%MatrixMarket matrix array real symmetric\n2 2\n4\n1\n3\n");
    for text in ["Loads\n6\n7\n", ",0\n0,6.0\n1,7.0\n"] {
        write("b.csv", text);
        shell.result("solve a.mtx --rhs b.csv --out x.npy");
        let x = shell.get::<f64>("x.npy").1;
        assert!((x[0] - 1.0).hypot(x[1] - 2.0) < 1e-12, "{text}");
    }
    write("b.mtx", "%%MatrixMarket matrix array complex general\n2 1\n6 4\n7 1\n");
    shell.result("solve a.mtx --rhs b.mtx --out x.npy");
    let x = shell.get::<c64>("x.npy").1;
    assert!((x[0] - c64::new(1.0, 1.0)).norm() + (x[1] - 2.0).norm() < 1e-12);
    assert_eq!(shell.result("solve a.mtx --rhs b.mtx --guess x.npy")["iterations"], 0);
}

#[test]
fn a_spreadsheets_error_is_no_comment() {
    let shell = Shell::on(Device::cpu());
    let write = |name, text| std::fs::write(shell.path(name), text).unwrap();
    write("a.mtx", "%%MatrixMarket matrix array real symmetric\n2 2\n4\n1\n3\n");
    write("b.csv", "6\n#N/A\n7\n");
    shell.assert_refused(&[("solve a.mtx --rhs b.csv", "b.csv: line 2: '#N/A' is not a number")]);
}

#[test]
fn one_file_may_hold_the_whole_near_null_space() {
    let (shell, rows) = (with_laplacian(|_, _, value| value), SIDE * SIDE);
    let modes = |i: usize| [1, i % SIDE, i / SIDE].map(|value| value as f32);
    let table: String = (0..rows).map(modes).map(|[a, b, c]| format!("{a} {b} {c}\n")).collect();
    std::fs::write(shell.path("all.txt"), table).unwrap();
    let all: Vec<_> = (0..rows).flat_map(modes).collect();
    shell.put("all.npy", &[rows as u64, 3], Order::C, &all);
    for mode in 0..3 {
        let one: Vec<_> = (0..rows).map(|i| modes(i)[mode]).collect();
        shell.put(&format!("{mode}.npy"), &[rows as u64], Order::C, &one);
    }
    let residual = |files: &str| {
        shell.result(&format!("solve a.mtx --precond amg --near-null {files}"))["residual"].clone()
    };
    let expected = residual("0.npy --near-null 1.npy --near-null 2.npy");
    assert!(residual("all.txt") == expected && residual("all.npy") == expected);
    assert_ne!(residual("0.npy"), expected);
}

#[test]
fn a_negative_preconditioner_and_the_range_of_f32_are_named() {
    let negative = with_laplacian(|_, _, value| -value);
    for flags in ["", "--mixed"] {
        let line = format!("solve a.mtx --solver minres --precond jacobi {flags}");
        let outcome = negative.run_with(&line, &[]);
        assert!(outcome.status == 1 && outcome.stderr.contains("negative definite"), "{line}");
    }
    for scale in [1e60, 1e-60] {
        let shell = with_laplacian(|_, _, value| scale * value);
        shell.assert_refused(&[("solve a.mtx --mixed", "--mixed works in f32, whose range is")]);
    }
}
