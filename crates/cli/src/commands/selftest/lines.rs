//! The self-test's cases, as command lines that can be run again one by one.

use wavelane_blas::classic::Function;
use wavelane_hal::ElementType;
use wavelane_sparse::{Format, Method, PreconditionerKind};

pub fn by_group(is_quick: bool) -> [(&'static str, Vec<String>); 4] {
    [
        ("BLAS", blas(is_quick)),
        ("convolutions", convolutions(is_quick)),
        ("attention", attention(is_quick)),
        ("sparse", sparse()),
    ]
}

/// The sizes are past one tile, and fit none.
fn blas(is_quick: bool) -> Vec<String> {
    use ElementType::*;
    let types = [(F32, "s"), (F16, "h"), (Bf16, "bf16_r"), (F64, "d"), (C32, "c"), (C64, "z")];
    let sizes = "-m 135 -n 72 -k 40 --alpha 1.5 --beta -0.5 --transposeA T -i 1";
    let mut lines = Vec::new();
    for (element, name) in types.into_iter().take(if is_quick { 1 } else { types.len() }) {
        let functions = Function::all().filter(|function| function.takes_input(element));
        lines.extend(functions.map(|function| format!("blas -f {function} -r {name} {sizes}")));
        // For the solvers of tiny outputs, and those that share the depth among blocks.
        for sizes in ["-m 3 -n 5 -k 2100 --batch_count 2", "-m 3 -n 5 -k 7 --batch_count 40"] {
            lines.push(format!("blas -f gemm_batched -r {name} {sizes} -i 1"));
        }
        lines.push(format!("blas -f gemm -r {name} -m 40 -n 9 -k 1100 -i 1"));
    }
    // For the solvers of one column and of short sums, which load aligned packs.
    for sizes in ["-m 48 -n 1 -k 520 --transposeA T", "-m 48 -n 40 -k 64"] {
        lines.push(format!("blas -f gemm -r h {sizes} -i 1"));
    }
    for (input, output) in [("h", "s"), ("i8_r", "i32_r")] {
        lines.push(format!("blas -f gemm_ex --a_type {input} --b_type {input} --c_type {output} --d_type {output} {sizes}"));
    }
    lines
}

/// Between them, the shapes suit every solver.
fn convolutions(is_quick: bool) -> Vec<String> {
    let shapes = [
        "-c 16 -k 24 -y 3 -x 3 -p 1 -q 1",
        "-c 16 -k 24 -y 1 -x 1",
        "-c 16 -k 16 -g 16 -y 3 -x 3 -p 1 -q 1",
        "-c 3 -k 8 -y 7 -x 7 -p 3 -q 3 -u 2 -v 2",
    ];
    let kinds = [
        ("convfp16", "NHWC"),
        ("conv", "NCHW"),
        ("convbfp16", "NHWC"),
        ("convfp64", "NCHW"),
        ("convint8", "NHWC"),
    ];
    let mut lines = Vec::new();
    for (command, order) in kinds.into_iter().take(if is_quick { 1 } else { kinds.len() }) {
        for direction in if command == "convint8" { &[1][..] } else { &[1, 2, 4] } {
            let common =
                format!("-n 2 -H 10 -W 12 -I {order} -f {order} -O {order} -F {direction} -i 1");
            lines.extend(shapes.map(|shape| format!("{command} {shape} {common}")));
        }
    }
    lines
}

/// With many queries and with one, whose keys are split.
fn attention(is_quick: bool) -> Vec<String> {
    let mut lines = Vec::new();
    for (element, size) in [("bf16", 40), ("f16", 128), ("f32", 33), ("bf16", 256)]
        .into_iter()
        .take(if is_quick { 1 } else { 4 })
    {
        let common =
            format!("attention --type {element} --heads 2 --kv-heads 1 --head-size {size}");
        lines.push(format!("{common} --queries 1 --keys 140"));
        lines.extend(
            (!is_quick).then(|| format!("{common} --queries 70 --keys 90 --causal --backward")),
        );
    }
    lines
}

fn sparse() -> Vec<String> {
    let products =
        Format::STORED.iter().map(|format| format!("spmv poisson2d:18 --format {format}"));
    let methods = Method::ALL
        .iter()
        .map(|method| format!("solve poisson2d:8 --solver {method} --precond ic0"));
    let preconditioned =
        PreconditionerKind::ALL.iter().map(|kind| format!("solve poisson2d:18 --precond {kind}"));
    products.chain(methods).chain(preconditioned).collect()
}
