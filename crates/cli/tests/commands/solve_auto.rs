//! What `wavelane solve` chooses by itself, and singular systems.

use serde_json::json;
use wavelane_hal::Device;

use crate::shell::Shell;

/// A chain of 200 springs that nothing holds, as a.mtx, and a load that does not quite balance.
fn with_floating_chain() -> Shell {
    let shell = Shell::on(Device::cpu());
    let spring = |i: usize| {
        let (j, k) = (i + 1, 1.1 + (i % 7) as f64 / 3.0);
        format!("{i} {i} {k}\n{j} {j} {k}\n{j} {i} -{k}\n")
    };
    let entries: String = (1..200).map(spring).collect();
    let file = format!("%%MatrixMarket matrix coordinate real symmetric\n200 200 597\n{entries}");
    std::fs::write(shell.path("a.mtx"), file).unwrap();
    std::fs::write(shell.path("b.txt"), "1.001\n-1\n".repeat(100)).unwrap();
    std::fs::write(shell.path("twos.txt"), "2\n".repeat(200)).unwrap();
    shell
}

#[test]
fn it_chooses_what_is_not_named() {
    let shell = Shell::on(Device::cpu());
    for (flags, expected) in [
        ("", ["cg", "amg"]),
        ("--mixed", ["cg", "amg"]),
        ("--solver auto", ["cg", "amg"]),
        ("--solver gmres", ["gmres", "none"]),
        ("--solver idr --precond auto", ["idr", "amg"]),
        ("--precond direct", ["cg", "direct"]),
        ("--precond ilut --solver auto", ["gmres", "ilut"]),
    ] {
        let result = shell.result(&format!("solve poisson2d:20 {flags}"));
        assert_eq!(json!([result["solver"], result["precond"]]), json!(expected), "{flags}");
        assert!(result["setup_us"].as_f64() > Some(0.0));
        assert_eq!(
            result["levels"] == 2 && result["complexity"].as_f64() > Some(1.0),
            expected[1] == "amg"
        );
    }
    let text = shell.run_with("solve poisson2d:20", &[]).stdout;
    assert!(
        text.contains("cg with amg, since the matrix is Hermitian") && text.contains("set-up"),
        "{text}"
    );
    shell.assert_refused(&[
        ("solve poisson2d:20 --precond ic0 --strength 0.1", "--strength needs --precond amg"),
        ("solve poisson2d:20 --strength 2", "invalid strength"),
        ("solve poisson2d:20 --precond direct --memory-limit 0", "Cholesky factorisation may take"),
        ("solve poisson2d:20 --null-space constants", "is not mapped to zero"),
        ("solve rmat:5 --precond direct", "the matrix is singular"),
    ]);
}

#[test]
fn an_inconsistent_system_is_named_and_solved_without_its_null_space() {
    let shell = with_floating_chain();
    let outcome = shell.run_with("solve a.mtx --rhs b.txt", &[]);
    assert!(
        outcome.status == 1 && outcome.stderr.contains("its rows sum to zero"),
        "{}",
        outcome.stderr
    );
    assert_eq!(shell.result("solve a.mtx")["iterations"], 0, "A·ones is zero");
    for flags in ["constants", "twos.txt", "constants --mixed --precond amg"] {
        let result =
            shell.result(&format!("solve a.mtx --rhs b.txt --null-space {flags} --out x.npy"));
        assert!(
            result["iterations"].as_u64() <= Some(15) && result["error"].as_f64() < Some(1e-8),
            "{result}"
        );
        assert!(shell.get::<f64>("x.npy").1.iter().sum::<f64>().abs() < 1e-3);
    }
}
