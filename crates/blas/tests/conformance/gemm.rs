use std::time::Duration;

use proptest::prelude::*;
use testkit::{
    Arrangement, Outlier, applicable, arrangement, assert_matches, operand, outlier, poisoned,
};
use wavelane_blas::SummedInto;
use wavelane_blas::kcache::Cache;
use wavelane_blas::kcache::select::{Basis, Verdict};
use wavelane_blas::kcache::verify::value_at;
use wavelane_blas::{
    Blas, Device, Element, Layout, Options, Policy, Problem, Slice, SliceMut, Workspace, bf16, c32,
    c64, f16, reference,
};

use crate::{blas_on, handles};

#[derive(Debug, Clone, Copy)]
struct Case {
    a: Layout<3>,
    b: Layout<3>,
    c: Layout<3>,
    alpha: f64,
    beta: f64,
    outlier: Option<Outlier>,
}

const ROWS: [usize; 3] = [2, 1, 0];
const COLUMNS: [usize; 3] = [1, 2, 0];

impl Case {
    fn new([batch, m, n, k]: [usize; 4], [a, b, c]: [Arrangement<3>; 3]) -> Self {
        Self {
            a: a.of([batch, m, k]),
            b: b.of([batch, k, n]),
            c: c.of([batch, m, n]),
            alpha: 1.0,
            beta: 0.0,
            outlier: None,
        }
    }

    fn row_major(sizes: [usize; 4]) -> Self {
        Self::new(sizes, [Arrangement::aligned(ROWS); 3])
    }

    /// Runs the solvers that `choose` keeps, with NaN in all memory that must not be read.
    fn check<T: SummedInto<T>>(&self, blas: &Blas, choose: impl Fn(Vec<String>) -> Vec<String>) {
        let (stream, Self { alpha, beta, .. }) = (blas.stream(), *self);
        let fill = |layout, scale: f64, seed| {
            if scale == 0.0 {
                poisoned::<T, 3>(stream, layout)
            } else {
                operand(stream, layout, seed)
            }
        };
        let [a, b] = match self.outlier {
            Some(_) => testkit::inputs(stream, [self.a, self.b], self.outlier),
            None => [fill(self.a, alpha, 1), fill(self.b, alpha, 2)],
        };
        let mut c = fill(self.c, beta, 3);
        let (a_view, b_view) = (a.view().unwrap(), b.view().unwrap());
        let mut solvers =
            choose(applicable(blas.explain_gemm(a_view, b_view, c.view().unwrap()).unwrap()));
        if alpha == 0.0 || solvers.is_empty() {
            solvers = vec![String::new()];
        }
        let (host_a, host_b, old) =
            (a.initial().unwrap(), b.initial().unwrap(), c.initial().unwrap());
        let in_order = Layout::row_major(self.c.shape);
        let expected = Vec::from_iter(in_order.indices().map(|index| {
            reference::gemm(host_a, host_b, index).blend(alpha, beta, value_at(&old, index))
        }));
        for solver in solvers {
            let blas = if solver.is_empty() {
                blas.clone()
            } else {
                blas.with_policy(Policy::new().only(&solver))
            };
            c.restore().unwrap();
            let (wide_alpha, wide_beta) = (T::Compute::from_f64(alpha), T::Compute::from_f64(beta));
            blas.gemm(wide_alpha, a_view, b_view, wide_beta, c.view_mut().unwrap()).unwrap();
            let expected = |index| expected[in_order.position(index)];
            assert_matches(stream, &c, &format!("{solver} for {self:?}"), expected);
        }
    }

    fn check_every_solver<T: SummedInto<T>>(&self, turn: usize) {
        self.check_solvers::<T>(turn, |_| true);
    }

    /// The simulator is too slow for all of Hopper's tiles and all the ways to share their depth.
    /// There, each comes up in one of four turns.
    fn check_solvers<T: SummedInto<T>>(&self, turn: usize, is_wanted: fn(&str) -> bool) {
        let turn_of = |name: &str| {
            let (rows, columns) = name.rsplit('/').next()?.split('-').next()?.split_once('x')?;
            let own =
                rows.parse::<usize>().ok()?.ilog2() as usize + columns.parse::<usize>().ok()? / 64;
            (name.starts_with("hopper") || shares_depth(name)).then_some(own % 4)
        };
        for blas in handles() {
            let is_real =
                matches!(blas.stream().device().id(), wavelane_blas::hal::DeviceId::Cuda(_));
            let is_due = |name: &str| is_real || turn_of(name).is_none_or(|own| own == turn);
            self.check::<T>(&blas, |mut solvers| {
                solvers.retain(|name| is_wanted(name) && is_due(name));
                solvers
            });
        }
    }
}

fn shares_depth(solver: &str) -> bool {
    solver.ends_with("-k")
}

fn case() -> impl Strategy<Value = Case> {
    let size = || prop_oneof![1 => 0..3usize, 4 => 1..40usize, 2 => 60..140usize];
    let scalar = || prop_oneof![Just(0.0), Just(1.0), Just(-0.5), Just(1.25)];
    let sizes = (prop_oneof![3 => Just(1), 1 => 0..4usize], size(), size(), size());
    let broadcast = prop::option::weighted(0.2, 0..3usize);
    (sizes, [arrangement(), arrangement(), arrangement()], scalar(), scalar(), broadcast).prop_map(
        |(sizes, arrangements, alpha, beta, broadcast)| {
            let mut case = Case { alpha, beta, ..Case::new(sizes.into(), arrangements) };
            if let Some(axis) = broadcast {
                case.b.strides[axis] = 0;
                case.b = Layout::strided(case.b.shape, case.b.strides);
            }
            case
        },
    )
}

proptest! {
    #![proptest_config(testkit::cases(96))]

    #[test]
    fn any_shape_strides_type_and_solver(
        case in case(),
        outlier in prop::option::of(outlier()),
        element in 0..6,
        pick: prop::sample::Index,
    ) {
        let case = Case { outlier, ..case };
        let one = |solvers: Vec<String>| Vec::from_iter(solvers.get(pick.index(solvers.len().max(1))).cloned());
        for blas in handles() {
            match element {
                0 => case.check::<f16>(&blas, one),
                1 => case.check::<bf16>(&blas, one),
                2 => case.check::<f32>(&blas, one),
                3 => case.check::<c32>(&blas, one),
                4 => case.check::<c64>(&blas, one),
                _ => case.check::<f64>(&blas, one),
            }
        }
    }
}

/// Whole and partial tiles, and more steps than any ring has stages, in every transposition.
fn past_every_tile<T: SummedInto<T>>(depth: usize) {
    let orders = [(ROWS, ROWS), (ROWS, COLUMNS), (COLUMNS, ROWS), (COLUMNS, COLUMNS)];
    for (turn, (a, b)) in orders.into_iter().enumerate() {
        Case::new([1, 133, 262, depth], [a, b, ROWS].map(Arrangement::aligned))
            .check_every_solver::<T>(turn);
    }
}

#[test]
fn every_solver_past_its_tile_in_f32() {
    past_every_tile::<f32>(37);
}

#[test]
fn every_solver_past_its_tile_in_bf16() {
    past_every_tile::<bf16>(137);
}

#[test]
fn every_solver_on_many_tiles_and_steps() {
    Case { alpha: -0.5, beta: 1.25, ..Case::row_major([2, 1100, 70, 9]) }
        .check_every_solver::<f16>(0);
    Case::row_major([1, 20, 30, 1100]).check_every_solver::<f16>(0);
    Case { beta: 1.0, ..Case::row_major([1, 130, 131, 21]) }.check_every_solver::<f64>(1);
}

#[test]
fn every_solver_on_a_tiny_output_with_long_sums() {
    let orders =
        [Arrangement::packed(COLUMNS), Arrangement::aligned(COLUMNS), Arrangement::packed(ROWS)];
    let case = Case { alpha: -2.0, beta: 0.5, ..Case::new([2, 5, 3, 3100], orders) };
    case.check_every_solver::<bf16>(1);
    case.check_every_solver::<c64>(0);
}

#[test]
fn a_single_row_or_column_in_one_launch() {
    for sizes in [[2, 1, 19, 600], [2, 19, 1, 600]] {
        for order in [ROWS, COLUMNS] {
            let orders = [Arrangement::packed(order); 3];
            let case = Case { alpha: -2.0, beta: 0.5, ..Case::new(sizes, orders) };
            case.check_solvers::<f32>(1, |name| name == "vector");
        }
    }
    // Short sums and long ones give a block many lines or few.
    for (sizes, order) in
        [([1, 1, 1100, 5], ROWS), ([1, 700, 1, 16], ROWS), ([1, 1, 8, 9000], COLUMNS)]
    {
        let case = Case::new(sizes, [Arrangement::aligned(order); 3]);
        case.check_solvers::<bf16>(1, |name| name.starts_with("vector"));
        case.check_solvers::<c32>(1, |name| name.starts_with("vector"));
    }
}

#[test]
fn every_solver_where_blocks_share_the_depth() {
    let across = [COLUMNS, ROWS, ROWS].map(Arrangement::aligned);
    let case = |sizes| Case { alpha: -0.5, beta: 1.25, ..Case::new(sizes, across) };
    case([1, 9, 50, 1100]).check_solvers::<bf16>(3, shares_depth);
    case([1, 9, 50, 530]).check_solvers::<f32>(1, shares_depth);
    // More tiles than the simulator has compute units.
    case([1, 30, 300, 260]).check_solvers::<f16>(3, |name| name.starts_with("hopper"));
    case([3, 20, 130, 70]).check_solvers::<f64>(2, shares_depth);
}

#[test]
fn every_solver_on_a_batch_of_tiny_products() {
    let case = Case { beta: -0.5, ..Case::row_major([70, 5, 7, 9]) };
    case.check_every_solver::<f16>(0);
    case.check_every_solver::<c64>(0);
}

#[test]
fn every_solver_on_short_sums_in_whole_packs() {
    for (a, b) in [(ROWS, ROWS), (COLUMNS, COLUMNS)] {
        let orders = [a, b, ROWS].map(Arrangement::packed);
        Case { beta: 1.25, ..Case::new([3, 40, 72, 40], orders) }.check_every_solver::<bf16>(0);
    }
}

/// Both patches, with and without sharing the depth.
fn check_flexible<T: SummedInto<T>>(case: Case) {
    case.check_solvers::<T>(0, |name| name.starts_with("flexible"));
    case.check_solvers::<T>(1, |name| name == "flexible/32x32-split-k");
}

#[test]
fn unaligned_inputs_are_read_where_they_lie_in_every_order() {
    for (a, b) in [(ROWS, ROWS), (ROWS, COLUMNS), (COLUMNS, ROWS), (COLUMNS, COLUMNS)] {
        let case = Case::new([2, 67, 35, 139], [a, b, ROWS].map(Arrangement::packed));
        check_flexible::<bf16>(Case { beta: 1.25, ..case });
    }
}

#[test]
fn flexible_tiles_read_lines_that_are_aligned_words() {
    for sizes in [[2, 67, 35, 140], [1, 19, 40, 4076], [9, 6, 11, 36]] {
        let case = Case::new(sizes, [ROWS, COLUMNS, ROWS].map(Arrangement::packed));
        check_flexible::<bf16>(case);
    }
}

#[test]
fn flexible_tiles_take_thin_shallow_and_many_small_products() {
    for (sizes, a) in [
        ([1, 3, 21, 9001], COLUMNS),
        ([1, 19, 2, 5003], ROWS),
        ([1, 301, 290, 5], ROWS),
        ([203, 6, 11, 35], COLUMNS),
    ] {
        let case = Case::new(sizes, [a, ROWS, ROWS].map(Arrangement::packed));
        check_flexible::<f16>(case);
        check_flexible::<f32>(Case { alpha: -0.5, beta: 1.25, ..case });
    }
    check_flexible::<c32>(Case::new([3, 5, 18, 701], [Arrangement::packed(COLUMNS); 3]));
}

#[test]
fn paired_blocks_take_an_odd_count_of_tiles() {
    let case = Case::new([2, 300, 264, 72], [Arrangement::aligned(ROWS); 3]);
    for case in [case, Case { beta: 1.25, ..case }] {
        case.check_solvers::<bf16>(3, |name| name == "hopper/128x256-paired");
    }
}

#[test]
fn shallow_products_store_packs_at_any_pitch() {
    let is_shallow = |name: &str| name.starts_with("shallow");
    for (sizes, a) in [([2, 70, 301, 3], ROWS), ([3, 300, 5, 1], COLUMNS), ([1, 9, 256, 32], ROWS)]
    {
        let case = Case::new(sizes, [a, a, ROWS].map(Arrangement::packed));
        case.check_solvers::<bf16>(0, is_shallow);
        Case { alpha: -0.5, beta: 1.25, ..case }.check_solvers::<f32>(0, is_shallow);
    }
}

#[test]
fn a_complex_product_as_a_real_one_with_either_input_the_larger() {
    for sizes in [[1, 3, 900, 70], [1, 900, 3, 70]] {
        let case = Case::new(sizes, [ROWS, COLUMNS, ROWS].map(Arrangement::packed));
        Case { alpha: -0.5, beta: 1.25, ..case }
            .check_solvers::<c32>(0, |name| name.starts_with("complex"));
    }
}

#[test]
fn hoppers_f64_loop_copies_odd_and_complex_operands_in_every_order() {
    let is_double = |name: &str| name.starts_with("hopper-double") && !shares_depth(name);
    let orders = [(ROWS, ROWS), (ROWS, COLUMNS), (COLUMNS, ROWS), (COLUMNS, COLUMNS)];
    for (turn, (a, b)) in orders.into_iter().enumerate() {
        let case = Case::new([2, 35, 67, 41], [a, b, ROWS].map(Arrangement::packed));
        case.check_solvers::<f32>(turn, is_double);
        Case { beta: 1.25, ..case }.check_solvers::<f64>((turn + 1) % 4, is_double);
        Case { alpha: -0.5, beta: 1.25, ..case }.check_solvers::<c32>((turn + 2) % 4, is_double);
        case.check_solvers::<c64>((turn + 3) % 4, is_double);
    }
}

#[test]
fn short_sums_in_f64() {
    for (orders, sizes) in [([ROWS; 3], [3, 37, 64, 22]), ([COLUMNS, ROWS, ROWS], [2, 32, 46, 40])]
    {
        let case = Case::new(sizes, orders.map(Arrangement::packed));
        Case { alpha: -0.5, beta: 1.25, ..case }.check_solvers::<f64>(0, |name| name == "wave");
    }
}

#[test]
fn a_large_matrix_times_a_few_rows_or_columns() {
    let orders = [ROWS, COLUMNS, ROWS].map(Arrangement::packed);
    let is_skinny = |name: &str| name == "skinny";
    Case { alpha: -0.5, beta: 1.25, ..Case::new([2, 13, 45, 1096], orders) }
        .check_solvers::<bf16>(0, is_skinny);
    Case::new([1, 70, 3, 40], orders).check_solvers::<f16>(0, is_skinny);
}

#[test]
fn each_kind_of_matrix_core_reads_its_operands_in_both_orders() {
    ["gfx908", "gfx950", "gfx1201"].into_iter().for_each(testkit::repeat_on);
    let orders = [ROWS, ROWS, ROWS].map(Arrangement::aligned);
    Case::new([1, 70, 136, 200], orders)
        .check_solvers::<bf16>(0, |name| name == "matrix-cores/128x64");
    let orders = [ROWS, COLUMNS, ROWS].map(Arrangement::packed);
    Case::new([1, 70, 3, 200], orders).check_solvers::<f16>(0, |name| name == "skinny");
}

#[test]
fn cpu_threads_share_a_large_output() {
    let blas = Blas::new(&wavelane_blas::Device::cpu().stream().unwrap()).unwrap();
    for (threads, rows, columns) in [(2, 301, 263), (3, 1501, 70), (5, 41, 4100)] {
        let case = Case { beta: 1.25, ..Case::row_major([1, rows, columns, 67]) };
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
            case.check::<f32>(&blas, |solvers| solvers);
            case.check::<bf16>(&blas, |solvers| solvers);
        });
    }
}

#[test]
fn cpu_threads_share_a_matrix_times_a_few_vectors() {
    let blas = Blas::new(&Device::cpu().stream().unwrap()).unwrap();
    for sizes in [[1, 3, 4100, 131], [1, 70, 2, 9001], [2, 1, 33, 40]] {
        for order in [ROWS, COLUMNS] {
            let case = Case::new(sizes, [order, order, ROWS].map(Arrangement::aligned));
            Case { alpha: -0.5, beta: 1.25, ..case }.check::<f32>(&blas, |solvers| solvers);
            case.check::<bf16>(&blas, |solvers| solvers);
        }
    }
}

#[test]
fn every_solver_on_odd_leading_dimensions() {
    let sizes = [2, 67, 69, 71];
    Case { beta: 1.25, ..Case::new(sizes, [COLUMNS, COLUMNS, COLUMNS].map(Arrangement::packed)) }
        .check_every_solver::<f16>(0);
}

#[test]
fn an_empty_depth_still_scales_the_output() {
    Case { beta: -0.5, ..Case::row_major([1, 5, 7, 0]) }.check_every_solver::<f32>(0);
    Case { alpha: f64::INFINITY, ..Case::row_major([1, 5, 7, 0]) }.check_every_solver::<f16>(0);
}

#[test]
fn half_precision_is_summed_in_f32() {
    // A sum kept in f16 would stop growing at 2048.
    for blas in handles() {
        let stream = blas.stream();
        let (ones, mut c) = (stream.upload(&[f16::ONE; 4096]).unwrap(), stream.zeros(1).unwrap());
        let row = ones.matrix(1, 4096).unwrap();
        blas.gemm(1.0, row, row.t(), 0.0, c.matrix_mut(1, 1).unwrap()).unwrap();
        assert_eq!(stream.download(&c).unwrap(), [f16::from_f32(4096.0)]);
    }
}

#[test]
fn blocks_of_one_matrix_can_be_input_and_output() {
    for blas in handles() {
        let mut buffer =
            blas.stream().upload(&[1.0, 2.0, 0.0, 0.0, 3.0, 4.0, 0.0, 0.0f64]).unwrap();
        let (left, right) = buffer.matrix_mut(2, 4).unwrap().split_at(1, 2).unwrap();
        blas.gemm(1.0, left.as_shared(), left.as_shared(), 0.0, right).unwrap();
        assert_eq!(
            blas.stream().download(&buffer).unwrap(),
            [1.0, 2.0, 7.0, 10.0, 3.0, 4.0, 15.0, 22.0]
        );
    }
}

#[test]
fn the_cpu_works_on_borrowed_slices() {
    let blas = blas_on(&Device::cpu().stream().unwrap());
    let (a, mut c) = ([1.0f32, 2.0, 3.0, 4.0], [0.0; 4]);
    let a = Slice::from(&a[..]).view([2, 2]).unwrap();
    blas.gemm(1.0, a, a, 0.0, SliceMut::from(&mut c[..]).view([2, 2]).unwrap()).unwrap();
    assert_eq!(c, [7.0, 10.0, 15.0, 22.0]);
}

#[test]
fn a_small_workspace_rules_out_repacking_and_nothing_else() {
    let case = Case::new([1, 129, 131, 133], [ROWS; 3].map(Arrangement::packed));
    for stream in testkit::streams() {
        let workspace = Workspace::fixed(&stream, 64).unwrap();
        let blas = Blas::with_options(&stream, testkit::options().workspace(workspace)).unwrap();
        case.check::<f16>(&blas, |_| Vec::new());
        assert_eq!(blas.workspace().size(), 64);
    }
}

#[test]
fn a_full_device_takes_a_solver_that_needs_no_workspace() {
    let simulator = testkit::Simulator::private();
    let (device, depth) = (simulator.device(), 20_000);
    let blas = blas_on(&device.stream().unwrap());
    let ones = blas.stream().upload(&vec![1.0f32; 2 * depth]).unwrap();
    let (a, mut c) = (ones.matrix(2, depth).unwrap(), blas.stream().zeros(4).unwrap());
    let solutions = blas.gemm_solutions(a, a.t(), c.matrix(2, 2).unwrap()).unwrap();
    assert!(solutions[0].workspace > 0);
    device.set_memory_limit(Some(0));
    blas.gemm(1.0, a, a.t(), 0.0, c.matrix_mut(2, 2).unwrap()).unwrap();
    assert_eq!(blas.stream().download(&c).unwrap(), [depth as f32; 4]);
}

#[test]
fn a_captured_product_replays_on_new_contents() {
    for device in testkit::gpus() {
        let blas = blas_on(&device.stream().unwrap());
        let (stream, case) =
            (blas.stream(), Case::new([1, 129, 131, 133], [ROWS; 3].map(Arrangement::packed)));
        let (mut a, b) = (operand::<f16, 3>(stream, case.a, 1), operand(stream, case.b, 2));
        let mut c = poisoned(stream, case.c);
        let (a_view, b_view) = (a.view().unwrap(), b.view().unwrap());
        let graph = stream.capture(|| blas.gemm(1.0, a_view, b_view, 0.0, c.view_mut()?)).unwrap();
        // Doubles a, by adding the identity's product with a copy of it.
        let copy = operand::<f16, 3>(stream, case.a, 1);
        let identity = stream
            .upload(&Vec::from_iter((0..129 * 129).map(|i| f16::from(u8::from(i % 130 == 0)))))
            .unwrap();
        blas.gemm(
            1.0,
            identity.view([1, 129, 129]).unwrap(),
            copy.view().unwrap(),
            1.0,
            a.view_mut().unwrap(),
        )
        .unwrap();
        stream.replay(&graph).unwrap();
        let (a, b) = (a.initial().unwrap(), b.initial().unwrap());
        assert_matches(stream, &c, "the replay", |index| {
            reference::gemm(a, b, index).blend(2.0, 0.0, 0.0)
        });
    }
}

#[test]
fn tuning_leaves_the_operands_alone_and_decides_later_calls() {
    let case =
        Case::new([1, 40, 48, 24], [Arrangement { offset: 1, ..Arrangement::aligned(ROWS) }; 3]);
    for stream in testkit::streams() {
        let blas =
            Blas::with_options(&stream, Options::new().cache(Cache::builder().build())).unwrap();
        let [a, b, c] = [case.a, case.b, case.c].map(|layout| poisoned::<f32, 3>(&stream, layout));
        let [a_view, b_view, c_view] = [&a, &b, &c].map(|operand| operand.view().unwrap());
        let problem = Problem::gemm::<f32, f32>(case.a, case.b, case.c).unwrap();
        let timings = blas.tune(&problem, Duration::from_secs(60)).unwrap();
        assert_eq!(blas.explain(&problem).chosen(), Some(&*timings[0].solver));
        assert_eq!(blas.solutions(&problem).unwrap()[0].solver, timings[0].solver);
        let winner = &blas.explain_gemm(a_view, b_view, c_view).unwrap().considered[0];
        assert_eq!(
            (&winner.solver, &winner.verdict),
            (&timings[0].solver, &Verdict::Chosen(Basis::UserRecord))
        );
        assert_eq!(blas.gemm_solutions(a_view, b_view, c_view).unwrap()[0].solver, winner.solver);
        assert!(c.values().unwrap().iter().all(|value| value.is_nan()));
    }
}
