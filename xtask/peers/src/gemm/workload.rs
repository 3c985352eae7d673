//! The lists of products.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use wavelane_hal::Layout;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub enum Transpose {
    N,
    T,
}

/// A batch of column-major products with tight leading dimensions.
#[derive(Deserialize)]
pub struct Workload {
    pub set: String,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub trans_a: Transpose,
    pub trans_b: Transpose,
    #[serde(default = "one")]
    pub batch: usize,
}

fn one() -> usize {
    1
}

impl Workload {
    /// The products in a file, or else the project's own.
    pub fn list(file: Option<&Path>) -> Result<Vec<Self>> {
        let text = match file {
            Some(file) => std::fs::read(file).with_context(|| file.display().to_string())?,
            None => include_bytes!("../../workloads/gemm.csv").into(),
        };
        Ok(csv::Reader::from_reader(&text[..]).deserialize().collect::<Result<_, _>>()?)
    }

    /// The operation and the leading dimension of A and of B, given a vendor's codes for N and T.
    pub fn stored<O: Copy>(&self, [plain, transposed]: [O; 2]) -> [(O, i32); 2] {
        let Self { m, n, k, trans_a, trans_b, .. } = *self;
        [(trans_a, m, k), (trans_b, k, n)].map(|(transpose, rows, columns)| match transpose {
            Transpose::N => (plain, rows as i32),
            Transpose::T => (transposed, columns as i32),
        })
    }

    /// Of A, B and C.
    pub fn layouts(&self) -> [Layout<3>; 3] {
        let Self { m, n, k, trans_a, trans_b, batch, .. } = *self;
        [(m, k, trans_a), (k, n, trans_b), (m, n, Transpose::N)].map(
            |(rows, columns, transpose)| {
                let [down, across] =
                    if transpose == Transpose::N { [1, rows] } else { [columns, 1] };
                let strides = [rows * columns, down, across].map(|stride| stride as isize);
                Layout::strided([batch, rows, columns], strides)
            },
        )
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { m, n, k, trans_a, trans_b, batch, .. } = self;
        write!(f, "{m}x{n}x{k} {trans_a:?}{trans_b:?} batch {batch}")
    }
}
