use serde_json::json;
use wavelane_hal::Device;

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
    assert_eq!(shell.result("spmv rmat:4 --verify none").get("error"), None);
}

#[test]
fn bad_input_exits_with_two_and_names_the_cause() {
    let shell = Shell::on(Device::cpu());
    shell.assert_refused(&[
        ("spmv absent.mtx", "cannot read absent.mtx"),
        ("spmv poisson9d:4", "invalid generator"),
        ("solve rmat:5 --precond jacobi", "cannot invert the diagonal"),
        ("solve poisson2d:3 --rtol -1", "relative tolerance"),
    ]);
}
