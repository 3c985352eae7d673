use serde_json::json;
use wavelane_hal::{Device, c64};
use wavelane_sparse::{Format, Method};

use crate::shell::Shell;

#[test]
fn sparse_commands_read_and_write_files() {
    let shell = Shell::on(Device::cpu());
    std::fs::write(
        shell.path("a.mtx"),
        "%%MatrixMarket matrix coordinate real symmetric\n2 2 3\n1 1 4\n2 1 1\n2 2 3\n",
    )
    .unwrap();
    std::fs::write(shell.path("b.txt"), "6\n7\n").unwrap();
    let product = shell.result("spmv a.mtx --save .");
    assert_eq!(
        json!([product["rows"], product["cols"], product["nnz"], product["format"]]),
        json!([2, 2, 4, "csr"])
    );
    assert_eq!(shell.get::<f64>("y.npy"), (vec![2], vec![6.0, 7.0]));

    for rhs in ["b.txt", "y.npy"] {
        let solve =
            shell.result(&format!("solve a.mtx --precond jacobi --rhs {rhs} --out x.mtx --save ."));
        assert_eq!(json!([solve["status"], solve["iterations"]]), json!(["converged", 2]));
        let written = wavelane_sparse::market::read_vector::<f64>(
            std::fs::File::open(shell.path("x.mtx")).unwrap(),
        )
        .unwrap();
        assert!(
            written == shell.get::<f64>("x.npy").1
                && (written[0] - 1.0).hypot(written[1] - 2.0) < 1e-12
        );
    }
    assert_eq!(shell.results("solve poisson2d:30 --max-iter 3", 1)[0]["status"], "iteration-limit");
    assert!(
        shell
            .run_with("solve rmat:6 --solver cg --max-iter 3", &[])
            .stderr
            .contains("try --solver gmres")
    );
    assert_eq!(shell.result("spmv rmat:4 --verify none").get("error"), None);
}

#[test]
fn a_complex_file_works_in_every_format_and_with_every_solver() {
    let shell = Shell::on(Device::cpu());
    let file =
        "%%MatrixMarket matrix coordinate complex hermitian\n2 2 3\n1 1 4 0\n2 1 0 1\n2 2 3 0\n";
    std::fs::write(shell.path("a.mtx"), file).unwrap();
    for format in Format::STORED {
        assert_eq!(
            shell.result(&format!("spmv a.mtx --format {format} --save ."))["format"],
            format.name()
        );
        assert_eq!(shell.get::<c64>("y.npy").1, [c64::new(4.0, -2.0), c64::new(6.0, 1.0)]);
    }
    for method in Method::ALL {
        let result = shell.result(&format!(
            "solve a.mtx --solver {method} --precond jacobi --rhs y.npy --out x.npy"
        ));
        let x = shell.get::<c64>("x.npy").1;
        assert!(
            result["solver"] == method.name() && (x[0] - 1.0).norm() + (x[1] - 2.0).norm() < 1e-7
        );
    }
    assert_eq!(shell.result("solve a.mtx --rhs y.npy --guess x.npy")["iterations"], 0);
}

#[test]
fn every_preconditioner_and_mixed_precision_save_iterations() {
    let shell = Shell::on(Device::cpu());
    let iterations =
        |flags: &str| shell.result(&format!("solve block27:7 {flags}"))["iterations"].as_u64();
    std::fs::write(
        shell.path("noise.txt"),
        (0..1029).map(|i| format!("{}\n", i * i % 17)).collect::<String>(),
    )
    .unwrap();
    let plain = iterations("--rhs noise.txt --solver cg");
    for precond in [
        "block-jacobi --block-size 3",
        "sgs",
        "chebyshev",
        "ilu0",
        "ilup",
        "ilut",
        "ic0",
        "fsai",
        "amg --block-size 3",
        "classical-amg",
        "direct",
    ] {
        assert!(iterations(&format!("--rhs noise.txt --precond {precond}")) < plain, "{precond}");
    }
    assert!(iterations("--mixed --precond ic0 --rtol 1e-13") <= Some(4));
}

#[test]
fn the_plot_has_a_falling_point_for_each_iteration() {
    let shell = Shell::on(Device::cpu());
    let iterations =
        shell.result("solve poisson2d:12 --solver minres --plot history.svg")["iterations"].clone();
    let svg = std::fs::read_to_string(shell.path("history.svg")).unwrap();
    let points = svg.rsplit("points=\"").next().unwrap().split('"').next().unwrap().trim();
    let depths: Vec<f64> =
        points.split([' ', ',']).skip(1).step_by(2).map(|y| y.parse().unwrap()).collect();
    assert!(depths.is_sorted() && iterations == depths.len() - 1, "{svg}");
    assert!(svg.contains("poisson2d:12, by minres"));
}

#[test]
fn bad_input_exits_with_two_and_names_the_cause() {
    let shell = Shell::on(Device::cpu());
    std::fs::write(shell.path("b.txt"), "6\n7\n").unwrap();
    shell.assert_refused(&[
        ("spmv absent.mtx", "cannot read absent.mtx"),
        ("spmv poisson9d:4", "invalid generator"),
        ("solve rmat:5 --precond jacobi", "cannot invert the diagonal"),
        ("spmv rmat:13 --format ell", "slots"),
        ("spmv rmat:4 --format csc", "'csc' is not auto"),
        ("solve poisson2d:3 --solver qmr", "'qmr' is none of cg"),
        ("solve poisson2d:3 --out absent/x.mtx", "its folder does not exist"),
        ("solve poisson2d:3 --rhs b.txt", "b.txt: it has 2 values, and the matrix needs 9"),
        ("solve poisson2d:3 --rtol -1", "relative tolerance"),
    ]);
}
