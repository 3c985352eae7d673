//! Every solver, forced, on random problems and on those that chance seldom draws.

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use testkit::outlier;
use wavelane_dnn::hal::ElementType::{self, Bf16, F16, F32, F64, I8};
use wavelane_dnn::hal::{Architecture, Element};
use wavelane_dnn::kcache::select::Accuracy;
use wavelane_dnn::{Activation, Blend, Convolution, Direction, Dnn, bf16, f16};
use wavelane_primitives::product::MatrixUnit;

use crate::case::{Case, NCHW, NHWC, handles_for};
use crate::trial::{
    ANY, EVERY_TYPE, ON_GPUS, ON_THE_CPU, PATCHES, PLANES, POINTWISE, Shapes, Trial, cases, is_cpu,
};

proptest! {
    #![proptest_config(testkit::cases(24))]

    #[test]
    fn by_default_an_outlier_reaches_only_the_outputs_that_depend_on_it(
        case in prop_oneof![cases(ANY), cases(Shapes { channels: &[17, 70], ..PATCHES })],
        outlier in outlier(),
    ) {
        for element in [F32, F16, Bf16] {
            for dnn in handles_for(element) {
                Case { outlier: Some(outlier), ..case }.check_default(&dnn, element);
            }
        }
    }
}

#[test]
fn direct_general() {
    let shapes = Shapes { channels: &[0, 1, 3, 4, 9, 36], images: 0..4, ..ANY };
    let elements = [EVERY_TYPE, &[F32, F64, I8]];
    Trial { solver: "direct/general", shapes: shapes.clone(), elements, ..ON_GPUS }.run();
    Trial { solver: "direct/cpu-general", shapes, ..ON_THE_CPU }.run();
}

#[test]
fn direct_strips() {
    let strips = Shapes { stride: 1..3, dilation: 1..2, pixels: 1..20, ..ANY };
    for (solver, shapes) in [
        ("direct/1x1", Shapes { taps: &[1], ..strips.clone() }),
        ("direct/3x3", Shapes { taps: &[2, 3, 3], ..strips.clone() }),
        (
            "direct/large-filter",
            Shapes { taps: &[3, 5, 7], channels: &[1, 3, 8], ..strips.clone() },
        ),
        ("direct/depthwise", Shapes { groups: &[1, 3, 8, 70], channels: &[1], ..strips.clone() }),
        ("direct/3x3", Shapes { taps: &[1, 3], channels: &[4, 5], dilation: 1..3, ..strips }),
    ] {
        Trial { solver, shapes, ..ON_GPUS }.run();
    }
}

#[test]
fn direct_shallow() {
    let shapes = Shapes { groups: &[1, 3, 10], channels: &[1, 1, 2, 5], images: 1..7, ..ANY };
    let (directions, elements) = (&Direction::ALL[..2], [&EVERY_TYPE[..4], &[F32, Bf16]]);
    let trial = Trial { solver: "direct/shallow", shapes, directions, elements, ..ON_GPUS };
    trial.run();
    let (pixels, taps) = (1..24, &[1, 2, 3, 3, 4, 7, 9]);
    let shapes = Shapes { pixels, taps, stride: 1..3, padding: 0..6, ..trial.shapes };
    Trial { solver: "direct/shallow/strip", shapes, ..trial }.run();
}

#[test]
fn direct_planes() {
    let depthwise = Shapes { channels: &[1], pixels: 3..24, dilation: 1..2, deep: 0.0, ..ANY };
    let depthwise = Shapes { padding: 0..5, orders: &[NCHW], ..depthwise };
    for taps in [&[3], &[5], &[7]] {
        for (stride, directions) in [(1..2, &Direction::ALL[..2]), (2..3, &Direction::ALL[..1])] {
            let shapes = Shapes { taps, stride, ..depthwise.clone() };
            Trial { solver: "direct/planes", shapes, directions, ..ON_GPUS }.run();
        }
    }
}

#[test]
fn direct_halo() {
    let is_on = |dnn: &Dnn| {
        let architecture = &dnn.stream().device().properties().architecture;
        MatrixUnit::of(architecture, F16).is_some()
    };
    let halves = Trial { elements: [&[F16, Bf16]; 2], ..ON_GPUS };
    let flat = Shapes { pixels: 1..24, deep: 0.0, ..ANY };
    let narrow = Shapes { groups: &[1, 1, 3, 10], channels: &[1, 3, 4, 4, 16], ..flat.clone() };
    let wide =
        Shapes { groups: &[1, 2], channels: &[3, 24, 64, 72], pixels: 1..11, ..flat.clone() };
    let volumes = Shapes { groups: &[1, 1, 3], channels: &[1, 3, 8], deep: 1.0, ..ANY };
    for shapes in [narrow, wide, volumes] {
        Trial { solver: "direct/halo", shapes, is_on, ..halves.clone() }.run();
    }
    let depthwise = Shapes { groups: &[1, 3, 8, 70, 72], channels: &[1], dilation: 1..2, ..flat };
    let shapes = Shapes { taps: &[1, 2, 3, 3, 6, 7], stride: 1..3, ..depthwise };
    Trial { solver: "direct/halo-depthwise", shapes, ..halves }.run();
}

#[test]
fn gemm() {
    let elements = [EVERY_TYPE, &[F32, Bf16]];
    Trial { solver: "gemm/1x1", shapes: POINTWISE, elements, ..ON_GPUS }.run();
    Trial { solver: "gemm/flexible-1x1", shapes: POINTWISE, elements, ..ON_GPUS }.run();
    Trial { solver: "gemm/im2col", elements, ..ON_GPUS }.run();
}

fn col2im(shapes: Shapes, elements: [&'static [ElementType]; 2]) {
    let directions = &[Direction::BackwardData];
    let trial = Trial { solver: "gemm/col2im", shapes, directions, elements, ..ON_GPUS };
    trial.run();
    Trial { solver: "gemm/cpu-col2im", is_on: is_cpu, ..trial }.run();
}

#[test]
fn col2im_of_any_shape() {
    col2im(Shapes { dilation: 1..2, ..ANY }, [&EVERY_TYPE[..4], &[F32, Bf16]]);
}

#[test]
fn col2im_of_dilated_filters() {
    let shapes = Shapes { stride: 1..2, dilation: 2..6, taps: &[2, 3], padding: 0..6, ..ANY };
    Trial { solver: "gemm/col2im", shapes, directions: &[Direction::BackwardData], ..ON_GPUS }
        .run();
}

#[test]
fn col2im_going_forward_to_few_filters() {
    let shapes = Shapes { channels: &[1, 3, 9, 20, 40], dilation: 1..4, ..ANY };
    let elements = [EVERY_TYPE, &[F32, Bf16]];
    Trial { solver: "gemm/col2im", shapes, directions: &[Direction::Forward], elements, ..ON_GPUS }
        .run();
}

/// The implicit GEMM would read every pixel 25 times.
#[test]
fn a_large_filter_from_many_channels_to_two_takes_col2im() {
    let case = Case::square([64, 128, 32, 32], [2, 5, 1, 1], NHWC);
    for dnn in handles_for(F16).iter().filter(|dnn| !is_cpu(dnn)) {
        let solver = &dnn.solutions(&case.problem(F16)).unwrap()[0].solver;
        assert!(solver.contains("col2im"), "{solver}");
    }
}

/// Nearly all of an implicit GEMM's terms would lie over the padding.
#[test]
fn a_small_image_under_a_far_dilated_transposed_filter_takes_col2im() {
    let convolution = Convolution::new().dilation([8; 3]).transposed();
    let case =
        Case::new(convolution, [4, 226, 12, 12, 18], [226, 6, 11, 11, 11], [NCHW; 3]).unwrap();
    for dnn in handles_for(F16).iter().filter(|dnn| !is_cpu(dnn)) {
        let solver = &dnn.solutions(&case.problem(F16)).unwrap()[0].solver;
        assert!(solver.contains("col2im"), "{solver}");
    }
}

/// The reference is slow on these, so each type is a test that can run beside the others.
mod col2im_of_patches {
    use super::*;

    fn check(elements: [&'static [ElementType]; 2]) {
        let (pixels, stride) = (9..40, 9..13);
        col2im(
            Shapes { pixels, taps: &[4, 9, 12], stride, channels: &[1, 3, 8], ..PATCHES },
            elements,
        );
    }

    #[test]
    fn in_f16() {
        check([&[F16], &[]]);
    }

    #[test]
    fn in_bf16() {
        check([&[Bf16]; 2]);
    }

    #[test]
    fn in_f32() {
        check([&[F32]; 2]);
    }

    #[test]
    fn in_f64() {
        check([&[F64], &[]]);
    }
}

#[test]
fn the_gradient_of_large_patches_is_one_product() {
    let case = Case::square([2, 3, 64, 64], [96, 16, 16, 1], NCHW).going(Direction::BackwardData);
    for element in [F32, F16] {
        for dnn in handles_for(element) {
            let chosen = &dnn.solutions(&case.problem(element)).unwrap()[0];
            assert!(chosen.solver.contains("col2im"), "{} in {element}", chosen.solver);
            case.check(&dnn, element, chosen);
        }
    }
}

#[test]
fn the_gradient_of_one_strided_filter_avoids_the_cpus_general_solver() {
    let case = Case::square([12, 158, 29, 29], [1, 7, 7, 1], NCHW).going(Direction::BackwardData);
    for dnn in handles_for(F32).iter().filter(|dnn| is_cpu(dnn)) {
        assert_ne!(dnn.solutions(&case.problem(F32)).unwrap()[0].solver, "direct/cpu-general");
    }
}

#[test]
fn direct_dots() {
    let (directions, elements) = (&Direction::ALL[2..], [ElementType::FLOATS, &[F32, Bf16]]);
    let dots = Trial { solver: "direct/dots", directions, elements, ..ON_GPUS };
    dots.run();
    let long = Shapes { channels: &[1, 2], pixels: 30..40, deep: 0.0, ..ANY };
    Trial { shapes: long, elements: [&[F32, F16], &[F32]], ..dots }.run();
}

#[test]
fn implicit_gemm() {
    let shapes = Shapes { channels: &[1, 3, 8, 17, 36, 132], ..ANY };
    Trial {
        solver: "implicit-gemm/tiled",
        shapes,
        elements: [EVERY_TYPE, &[F32, Bf16]],
        ..ON_GPUS
    }
    .run();
}

#[test]
fn matrix_cores() {
    fn check<T: Element>() {
        let is_on = |dnn: &Dnn| {
            let architecture = &dnn.stream().device().properties().architecture;
            MatrixUnit::of(architecture, T::TYPE).is_some()
        };
        let shapes = Shapes { channels: &[1, 3, 8, 17, 36, 132], ..ANY };
        let (solver, elements) = ("implicit-gemm/matrix-cores", [&[T::TYPE][..]; 2]);
        Trial { solver, shapes, elements, is_on, ..ON_GPUS }.run();
        if T::TYPE.size() == 2 {
            Trial { solver: "gemm/matrix-cores-im2col", elements, is_on, ..ON_GPUS }.run();
            let (solver, directions) = ("implicit-gemm/narrow", &Direction::ALL[..2]);
            Trial { solver, directions, elements, is_on, ..ON_GPUS }.run();
            let solver = "gemm/planar-1x1/matrix-cores";
            Trial { solver, shapes: PLANES, elements, is_on, ..ON_GPUS }.run();
        }
    }
    check::<f16>();
    check::<bf16>();
    check::<f32>();
    check::<f64>();
    check::<i8>();
}

#[test]
fn narrow_tiles_take_filters_of_any_size() {
    let has_unit = |dnn: &&Dnn| {
        MatrixUnit::of(&dnn.stream().device().properties().architecture, Bf16).is_some()
    };
    for dnn in handles_for(Bf16).iter().filter(has_unit) {
        for &direction in &Direction::ALL[..2] {
            let case = Case::square([1, 3, 9, 10], [5, 17, 1, 1], NCHW).going(direction);
            let solutions = case.solutions(dnn, Bf16, "implicit-gemm/narrow/128x32");
            case.check(dnn, Bf16, &solutions[0]);
        }
    }
}

/// Each tap's channels are padded to whole packs, which hold only two in f64.
#[test]
fn weight_gradients_whose_taps_end_within_a_pack() {
    for element in [F64, F32, F16] {
        for dnn in handles_for(element).iter().filter(|dnn| !is_cpu(dnn)) {
            for (channels, arrangement) in [(1, NHWC), (2, NCHW), (5, NHWC), (6, NCHW)] {
                let case = Case::square([2, channels, 4, 5], [17, 3, 1, 1], arrangement);
                let case = case.going(Direction::BackwardWeights);
                if let Some(first) =
                    case.solutions(dnn, element, "implicit-gemm/matrix-cores").first()
                {
                    case.check(dnn, element, first);
                }
                case.check_default(dnn, element);
            }
        }
    }
}

#[test]
fn tensor_cores() {
    let is_on = |dnn: &Dnn| dnn.stream().device().properties().architecture.is_hopper();
    let on_hopper = Trial { is_on, elements: [&[F16, Bf16], &[F16]], ..ON_GPUS };
    let channels = &[3, 8, 64, 64, 72, 128];
    let wide = Shapes { groups: &[1, 1, 2], channels, taps: &[1, 2, 3], ..ANY };
    Trial { solver: "implicit-gemm/hopper", shapes: wide, ..on_hopper.clone() }.run();
    let pointwise = Shapes { channels: &[8, 64, 264], groups: &[1], ..POINTWISE };
    Trial { solver: "gemm/hopper-1x1", shapes: pointwise, ..on_hopper.clone() }.run();
    Trial { solver: "gemm/planar-1x1/hopper", shapes: PLANES, ..on_hopper.clone() }.run();
    Trial { solver: "gemm/hopper-im2col", ..on_hopper }.run();
}

#[test]
fn a_filter_that_outgrows_its_image_costs_no_more_than_the_taps_that_meet_it() {
    let case = |side| Case::square([2, 16, 2, 2], [16, side, 1, 1], NHWC);
    for dnn in handles_for(F32) {
        for &direction in &Direction::ALL[..2] {
            let [large, small] = [15, 3].map(|side| case(side).going(direction));
            let seconds = |case: &Case| dnn.solutions(&case.problem(F32)).unwrap()[0].time;
            assert!(seconds(&large) < 2 * seconds(&small), "{direction:?}");
            large.check_default(&dnn, F32);
        }
    }
}

#[test]
fn the_cpus_strided_gradient_of_many_planes() {
    let gradients = [
        // It takes two pieces.
        Case::square([3, 20, 91, 100], [20, 3, 3, 20], NCHW),
        Case::square([2, 20, 9, 11], [6, 3, 2, 2], NCHW),
    ];
    for dnn in handles_for(F32).iter().filter(|dnn| is_cpu(dnn)) {
        for (case, blend) in gradients.iter().zip([Blend::OVERWRITE, Blend::new(-2.0, 3.0)]) {
            let case = Case { blend, ..case.going(Direction::BackwardData) };
            for element in [F16, F32, F64] {
                case.check(dnn, element, &case.solutions(dnn, element, "direct/cpu")[0]);
            }
        }
    }
}

/// Random volumes are small, and seldom have a stride along every axis.
#[test]
fn volumes_on_matrix_cores() {
    let plain = Convolution::new().padding([1, 2, 0]);
    let convolutions = [plain.dilation([2, 1, 1]), plain.stride([2; 3]), plain.stride([4, 3, 3])];
    for (convolution, direction) in
        convolutions.iter().flat_map(|it| Direction::ALL.map(|way| (it, way)))
    {
        let case = Case::new(*convolution, [2, 8, 7, 5, 6], [16, 8, 3, 2, 3], [NHWC; 3]).unwrap();
        let case = case.going(direction);
        for (element, solver, is_needed) in [
            (F16, "implicit-gemm/hopper/64x64", Architecture::is_hopper as fn(&_) -> _),
            (F32, "implicit-gemm/hopper-split/64x64", Architecture::is_hopper),
            (F16, "implicit-gemm/matrix-cores/64x64", |it| MatrixUnit::of(it, F16).is_some()),
            (F16, "direct/halo/64", |it| MatrixUnit::of(it, F16).is_some()),
            (F32, "direct/halo/64", Architecture::is_hopper),
        ] {
            let is_on = |dnn: &&Dnn| is_needed(&dnn.stream().device().properties().architecture);
            for dnn in handles_for(F16).iter().filter(is_on) {
                case.check(dnn, element, &case.solutions(dnn, element, solver)[0]);
            }
        }
    }
}

/// Random images seldom have planes of whole packs, which are loaded and stored where they lie.
#[test]
fn aligned_planes_under_a_1x1_filter() {
    let case = Case::square([3, 72, 12, 14], [136, 1, 1, 1], NCHW);
    let fused = Case { fusion: Some(Activation::Relu), ..case };
    let blended = Case { blend: Blend::new(-2.0, 3.0), ..case.going(Direction::BackwardData) };
    for dnn in handles_for(F16).iter().filter(|dnn| !is_cpu(dnn)) {
        for case in [case, fused, blended, case.going(Direction::BackwardWeights)] {
            let solutions = case.solutions(dnn, F16, "gemm/planar-1x1");
            assert!(!solutions.is_empty());
            solutions.iter().for_each(|solution| case.check(dnn, F16, solution));
        }
    }
}

/// Random cases seldom have all that these paths ask for.
#[test]
fn fused_and_strided_outputs_with_their_channels_last() {
    let fused = |x, w| Case { fusion: Some(Activation::Relu), ..Case::square(x, w, NHWC) };
    let gradient = |side, blend| {
        let case = Case::square([2, 72, 7, 6], [64, side, 2, 1], NHWC);
        Case { blend, ..case.going(Direction::BackwardData) }
    };
    let blends = [Blend::OVERWRITE, Blend::new(-2.0, 3.0)];
    let gradients = blends.into_iter().flat_map(|blend| [1, 3].map(|side| gradient(side, blend)));
    let on_hopper = gradients.chain([fused([1, 64, 5, 9], [136, 1, 1, 1])]);
    let cases = on_hopper.map(|case| ("implicit-gemm/hopper/128x128", case)).chain([
        ("direct/halo", fused([1, 3, 21, 19], [64, 7, 2, 1])),
        ("direct/halo", fused([2, 12, 9, 7], [120, 3, 1, 3])),
        ("direct/halo", fused([1, 8, 9, 7], [72, 3, 1, 1])),
        ("direct/halo-depthwise", fused([1, 24, 9, 9], [24, 3, 1, 24])),
    ]);
    let is_hopper = |dnn: &Dnn| dnn.stream().device().properties().architecture.is_hopper();
    let handles = Vec::from_iter(handles_for(F16).into_iter().filter(is_hopper));
    for (solver, case) in cases {
        for dnn in &handles {
            case.check(dnn, F16, &case.solutions(dnn, F16, solver)[0]);
        }
    }
}

#[test]
fn split_precision() {
    let is_on = |dnn: &Dnn| dnn.stream().device().properties().architecture.is_hopper();
    let split = Trial { is_on, elements: [&[F32]; 2], ..ON_GPUS };
    let shapes = Shapes {
        groups: &[1, 1, 2],
        channels: &[3, 8, 64],
        pixels: 1..8,
        deep: 0.0,
        taps: &[1, 2, 3],
        ..ANY
    };
    let split = Trial { shapes, ..split };
    Trial { solver: "implicit-gemm/hopper-split", ..split.clone() }.run();
    let is_on = |dnn: &Dnn| {
        MatrixUnit::splitting(&dnn.stream().device().properties().architecture).is_some()
    };
    for solver in ["direct/halo", "implicit-gemm/matrix-cores/64x64-planes"] {
        Trial { solver, is_on, ..split.clone() }.run();
    }
    let shapes = Shapes { dilation: 1..2, ..split.shapes };
    Trial { solver: "gemm/col2im/split", shapes, directions: &[Direction::BackwardData], ..split }
        .run();
    let shapes = Shapes { groups: &[1], channels: &[64], pixels: 3..6, taps: &[3], ..PATCHES };
    Trial { solver: "winograd/multi-pass/f2x3-split", shapes, ..split }.run();
}

#[test]
fn f32_on_the_f64_tensor_cores() {
    let is_on = |dnn: &Dnn| dnn.stream().device().properties().architecture.is_hopper();
    let shapes =
        Shapes { channels: &[4, 36, 68, 132], groups: &[1, 1, 2], pixels: 2..9, ..POINTWISE };
    let double = Trial { shapes, is_on, elements: [&[F32]; 2], ..ON_GPUS };
    Trial { solver: "gemm/hopper-double-1x1", ..double.clone() }.run();
    let shapes = Shapes { groups: &[1], channels: &[3, 8], pixels: 3..8, taps: &[3], ..PATCHES };
    let double = Trial { shapes, ..double };
    Trial { solver: "winograd/multi-pass/f2x3-double", ..double.clone() }.run();
    let shapes = Shapes { channels: &[4, 8], stride: 1..3, ..double.shapes };
    Trial {
        solver: "gemm/col2im/double",
        shapes,
        directions: &[Direction::BackwardData],
        ..double
    }
    .run();
}

#[test]
fn winograd() {
    Trial { solver: "winograd/multi-pass", shapes: PATCHES, ..ON_GPUS }.run();
}

#[test]
fn fft() {
    let shapes =
        Shapes { taps: &[3, 5, 11], pixels: 4..36, groups: &[1], channels: &[1, 3], ..PATCHES };
    Trial { solver: "fft", shapes, directions: &Direction::ALL[..2], ..ON_GPUS }.run();
}

#[test]
fn the_cpus_vectorised_solvers() {
    let wide = Shapes { channels: &[1, 3, 8, 17, 36, 70], ..ANY };
    for (solver, shapes) in [
        ("direct/cpu", wide.clone()),
        ("direct/cpu", Shapes { groups: &[3, 8, 70], channels: &[1], ..ANY }),
        ("gemm/cpu", wide),
    ] {
        Trial { solver, shapes, ..ON_THE_CPU }.run();
    }
    let rows = Shapes { orders: &[NHWC], pixels: 1..16, ..ANY };
    for shapes in [
        Shapes { groups: &[3, 16, 70], channels: &[1], ..rows.clone() },
        Shapes {
            channels: &[1, 2, 70],
            groups: &[1],
            pixels: 66..70,
            deep: 0.0,
            images: 1..2,
            taps: &[1, 2],
            ..rows.clone()
        },
        Shapes { stride: 1..7, ..rows },
    ] {
        Trial { solver: "direct/cpu-rows", shapes, directions: &Direction::ALL[..2], ..ON_THE_CPU }
            .run();
    }
    let dots = Trial { solver: "direct/cpu-dots", ..ON_THE_CPU };
    let long = Shapes { channels: &[1, 2], images: 1..2, pixels: 66..70, taps: &[2], ..PATCHES };
    Trial { shapes: long, elements: [&[F32], &[]], ..dots.clone() }.run();
    dots.run();
    let (shapes, elements) =
        (Shapes { channels: &[1, 3, 17, 70], ..PATCHES }, [&EVERY_TYPE[..4], &[]]);
    Trial { solver: "winograd/cpu", shapes, elements, ..ON_THE_CPU }.run();
}

/// A solver that has no trial of its own is still forced here, or else this fails.
#[test]
fn every_registered_solver_is_forced() {
    let family = |solver: &str| solver.split('/').take(2).collect::<Vec<_>>().join("/");
    let wide = |shapes| Shapes { channels: &[64], groups: &[1], ..shapes };
    let depthwise = Shapes { groups: &[8], channels: &[1], ..PATCHES };
    let kinds = prop::strategy::Union::new(
        [ANY, PATCHES, wide(POINTWISE), wide(PATCHES), depthwise].map(cases),
    );
    let (mut runner, mut registered, mut forced) =
        (TestRunner::deterministic(), HashSet::new(), HashSet::new());
    let handles = handles_for(F16);
    for _ in 0..400 {
        let case = kinds.new_tree(&mut runner).unwrap().current();
        for (dnn, element) in handles.iter().flat_map(|dnn| [(dnn, F16), (dnn, F32)]) {
            let (dnn, problem) =
                (dnn.with_policy(dnn.policy().accuracy(Accuracy::Normwise)), case.problem(element));
            let solutions = dnn.solutions(&problem).unwrap();
            for solution in solutions.iter().filter(|it| forced.insert(family(&it.solver))) {
                case.check(&dnn, element, solution);
            }
            if registered.is_empty() && !solutions.is_empty() {
                registered.extend(
                    dnn.explain(&problem).considered.iter().map(|line| family(&line.solver)),
                );
            }
        }
    }
    let has_hopper = handles.iter().any(|dnn| dnn.stream().device().properties().tensor_maps);
    if !has_hopper || !handles.iter().any(is_cpu) {
        return testkit::skip("not every solver applies without both the CPU and a Hopper GPU");
    }
    assert_eq!(Vec::from_iter(registered.difference(&forced)), [""; 0]);
}
