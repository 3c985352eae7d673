//! Small systems of the kinds that simulations bring.

use wavelane_sparse::HostCsr;

/// The Laplacian of weighted edges, plus a diagonal.
pub fn laplacian(
    size: usize,
    edges: impl Iterator<Item = (usize, usize, f64)>,
    diagonal: impl Fn(usize) -> f64,
) -> HostCsr<f64> {
    let entries = edges.flat_map(|(i, j, w)| [(i, i, w), (j, j, w), (i, j, -w), (j, i, -w)]);
    HostCsr::from_triplets([size; 2], entries.chain((0..size).map(|i| (i, i, diagonal(i)))))
        .unwrap()
}

/// The edges of a square grid. `weight` gets the axis, and the two cells' coordinates.
pub fn grid(
    side: usize,
    weight: impl Fn(usize, [[usize; 2]; 2]) -> f64,
) -> impl Iterator<Item = (usize, usize, f64)> {
    (0..2 * side * side).filter_map(move |edge| {
        let (cell, axis) = (edge / 2, edge % 2);
        let (other, at) = (cell + [1, side][axis], |cell: usize| [cell % side, cell / side]);
        (at(cell)[axis] + 1 < side).then(|| (cell, other, weight(axis, [cell, other].map(at))))
    })
}

/// Diffusion, held at zero along the first row of cells.
pub fn diffusion(side: usize, weight: impl Fn(usize, [[usize; 2]; 2]) -> f64) -> HostCsr<f64> {
    laplacian(side * side, grid(side, weight), |cell| f64::from(cell < side))
}

/// Singular: constants are its null space.
pub fn floating(side: usize) -> HostCsr<f64> {
    laplacian(side * side, grid(side, |_, _| 1.0), |_| 0.0)
}

/// A recirculating flow in central differences, which diffusion hardly damps.
pub fn convection(side: usize) -> HostCsr<f64> {
    let wind = |axis: usize, [cell, _]: [[usize; 2]; 2]| {
        let [x, y] = cell.map(|at| 2.0 * (at + 1) as f64 / (side + 1) as f64 - 1.0);
        [y * (1.0 - x * x), -x * (1.0 - y * y)][axis]
    };
    let entries =
        grid(side, wind).flat_map(|(i, j, wind)| [(i, j, wind - 0.02), (j, i, -wind - 0.02)]);
    HostCsr::from_triplets([side * side; 2], entries.chain((0..side * side).map(|i| (i, i, 0.08))))
        .unwrap()
}

/// Diffusion, under a constraint on each pair of cells. The multipliers have no diagonal.
pub fn constrained(side: usize) -> HostCsr<f64> {
    let (cells, primal) = (side * side, diffusion(side, |_, _| 1.0));
    let ties = (0..cells).map(|cell| (cells + cell / 2, cell, [1.0, -2.0][cell % 2]));
    let entries =
        primal.triplets().chain(ties.flat_map(|(i, j, value)| [(i, j, value), (j, i, value)]));
    HostCsr::from_triplets([cells + cells.div_ceil(2); 2], entries).unwrap()
}

/// The same equations in another order and in wild units, which leaves no diagonal.
pub fn scrambled(host: &HostCsr<f64>) -> HostCsr<f64> {
    let size = host.shape()[0];
    let unit = |i: usize| 10f64.powi((i % 5) as i32 - 2);
    let entries = host
        .triplets()
        .map(|(i, j, value)| ((i + size / 3) % size, j, unit(i) * value * unit(j / 3)));
    HostCsr::from_triplets(host.shape(), entries).unwrap()
}
