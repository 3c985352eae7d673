//! That multigrid's iterations hardly grow with the problem.

use wavelane_sparse::{Amg, AmgOptions, Coarsening, Generator, HostCsr, Method, Sparse, Stopping};

use crate::kit::{Trial, cpu, diagonal, drawn, is_quick_gpu, is_roomy, multiply, real_handles};
use crate::systems::{diffusion, grid, laplacian};

fn iterations(sparse: &Sparse, host: &HostCsr<f64>, b: &[f64], options: AmgOptions<f64>) -> usize {
    let amg = Amg::with_options(sparse, host, options).unwrap();
    let count =
        Trial { sparse, host, b, stopping: Stopping::new() }.iterations(Method::Cg, Some(&amg));
    let (sizes, complexity) = (amg.level_sizes().collect::<Vec<_>>(), amg.operator_complexity());
    println!("{count} iterations with levels of {sizes:?}, and complexity {complexity:.2}");
    assert!(complexity < 2.0);
    count
}

#[test]
fn on_poisson() {
    for sparse in real_handles() {
        let sides = if is_quick_gpu(&sparse) && is_roomy(&sparse) { [32, 256] } else { [12, 48] };
        let [small, large] = sides.map(|side| {
            let host = Generator::Poisson3d(side).generate().unwrap();
            iterations(
                &sparse,
                &host,
                &multiply(&host, &vec![1.0; host.shape()[0]]),
                AmgOptions::new(),
            )
        });
        assert!(large <= 2 * small && small <= 12, "{small} and {large}");
    }
}

/// Plane stress in bilinear squares with Poisson's ratio 0.3, clamped along x = −1, and the plate's
/// three rigid motions.
pub fn plate(side: usize) -> (HostCsr<f64>, [Vec<f64>; 3]) {
    const RATIO: f64 = 0.3;
    const CORNERS: [[f64; 2]; 4] = [[-1.0, -1.0], [1.0, -1.0], [-1.0, 1.0], [1.0, 1.0]];
    // The integral of one corner's shape function along axis p times another's along q.
    let integral = |a: [f64; 2], p: usize, b: [f64; 2], q: usize| {
        a[p] * b[q] / 4.0 * if p == q { 1.0 + a[1 - p] * b[1 - p] / 3.0 } else { 1.0 }
    };
    let stiffness = |a, p, b, q| {
        let (direct, shear) =
            (integral(a, p, b, q), (1.0 - RATIO) / 2.0 * integral(a, 1 - p, b, 1 - q));
        shear + if p == q { direct } else { RATIO * direct }
    };
    let mut triplets = Vec::new();
    for (x, y) in (0..side).flat_map(|x| (0..side - 1).map(move |y| (x, y))) {
        let node = |corner: usize| Some((y + corner / 2) * side + (x + corner % 2).checked_sub(1)?);
        for (i, j) in (0..8).flat_map(|i| (0..8).map(move |j| (i, j))) {
            let value = stiffness(CORNERS[i / 2], i % 2, CORNERS[j / 2], j % 2);
            triplets.extend(
                node(i / 2).zip(node(j / 2)).map(|(a, b)| (2 * a + i % 2, 2 * b + j % 2, value)),
            );
        }
    }
    let motion = |at: fn(f64, f64) -> [f64; 2]| {
        (0..side * side).flat_map(|node| at((node % side) as f64, (node / side) as f64)).collect()
    };
    let motions = [motion(|_, _| [1.0, 0.0]), motion(|_, _| [0.0, 1.0]), motion(|x, y| [-y, x])];
    (HostCsr::from_triplets([2 * side * side; 2], triplets).unwrap(), motions)
}

#[test]
fn on_elasticity_from_5_000_to_80_000_unknowns() {
    for sparse in real_handles() {
        let count = |side: usize, knows_rotation: bool| {
            let (host, motions) = plate(side);
            let force = multiply(&host, &motions[2]);
            assert!(
                force[2..2 * side].iter().all(|force| force.abs() < 1e-12),
                "a rotation strains nothing"
            );
            let options = AmgOptions::new().block_size(2);
            let options = if knows_rotation { options.near_null_space(motions) } else { options };
            iterations(&sparse, &host, &drawn(2 * side * side, 1), options)
        };
        let [small, large, without] = [count(50, true), count(200, true), count(50, false)];
        assert!(large <= 2 * small && small < without, "{small}, {large} and {without}");
    }
}

#[test]
fn on_singular_and_uncoupled_matrices() {
    let grid = Generator::Poisson2d(40).generate::<f64>().unwrap();
    let floating =
        HostCsr::sum(1.0, &grid, -1.0, &diagonal(&multiply(&grid, &[1.0; 1600]))).unwrap();
    let b = multiply(&floating, &drawn(1600, 1));
    assert!(iterations(&cpu(), &floating, &b, AmgOptions::new()) <= 15);
    assert_eq!(
        iterations(
            &cpu(),
            &diagonal(&drawn(1600, 2)).map(f64::abs).unwrap(),
            &b,
            AmgOptions::new()
        ),
        1
    );

    let options = AmgOptions::new;
    for bad in
        [options().block_size(3), options().degree(0), options().near_null_space([vec![1.0]])]
    {
        assert!(Amg::with_options(&cpu(), &grid, bad).is_err());
    }
}

pub fn rough_problems(side: usize) -> [(&'static str, HostCsr<f64>); 3] {
    let height = |row: usize| 1e-4f64.powf(1.0 - row as f64 / side as f64);
    let conductivity =
        |[x, y]: [usize; 2]| 10f64.powi(((x / 4 * 31 + y / 4 * 17).pow(2) % 7) as i32 - 3);
    [
        ("anisotropy", diffusion(side, |axis, _| [1e-3, 1.0][axis])),
        (
            "a boundary layer",
            diffusion(side, |axis, [[_, y], _]| [height(y), height(y).recip()][axis]),
        ),
        (
            "jumps",
            diffusion(side, |_, [a, b]| 2.0 / (conductivity(a).recip() + conductivity(b).recip())),
        ),
    ]
}

#[test]
fn on_anisotropy_stretched_meshes_and_jumps() {
    for (name, host) in rough_problems(60) {
        let (sparse, b) = (cpu(), multiply(&host, &drawn(3600, 1)));
        let trial = Trial { sparse: &sparse, host: &host, b: &b, stopping: Stopping::new() };
        for (coarsening, most) in [(Coarsening::Aggregation, 15), (Coarsening::Classical, 10)] {
            let amg = Amg::with_options(&sparse, &host, AmgOptions::new().coarsening(coarsening))
                .unwrap();
            let (count, complexity) =
                (trial.iterations(Method::Cg, Some(&amg)), amg.operator_complexity());
            assert!(
                count <= most && complexity < 3.0,
                "{coarsening:?} on {name}: {count}, {complexity}"
            );
        }
        let given = Amg::with_options(&sparse, &host, AmgOptions::new().strength(0.05)).unwrap();
        assert!(given.operator_complexity() < 3.0, "{name}");
    }
}

/// A grid whose first cell is tied to every seventh.
pub fn hub(side: usize) -> HostCsr<f64> {
    let spokes = (7..side * side).step_by(7).map(|cell| (0, cell, 1.0));
    laplacian(side * side, grid(side, |_, _| 1.0).chain(spokes), |cell| f64::from(cell < side))
}

#[test]
fn a_hub_fills_nothing_in() {
    let (sparse, host, b) = (cpu(), hub(100), drawn(10_000, 1));
    assert!(iterations(&sparse, &host, &b, AmgOptions::new()) <= 15);
    let classical = AmgOptions::new().coarsening(Coarsening::Classical);
    assert!(Amg::with_options(&sparse, &host, classical).unwrap().operator_complexity() < 3.0);
}
