//! The kinds of fault that users have reported of other convolution libraries.

use testkit::{Arrangement, Simulator, operand};
use wavelane_dnn::hal::ElementType::{F16, F32};
use wavelane_dnn::hal::{Architecture, ElementType};
use wavelane_dnn::kcache::select::{Accuracy, Basis, Determinism, Verdict};
use wavelane_dnn::kcache::verify::{Sample, Specimen};
use wavelane_dnn::kcache::{Bundle, Cache, Compiler};
use wavelane_dnn::reference::Sums;
use wavelane_dnn::{
    Convolution, Device, Direction, Dnn, Layout, Options, Policy, Workspace, catalogue, f16,
};

use crate::case::{Case, NCHW, NHWC, handle, handles_for};

/// Handles that can only choose solvers, for cards that need not be there.
fn offline() -> [Dnn; 2] {
    ["sm_90a", "gfx942"].map(|target| {
        let stream = Device::offline(&Architecture::new(target), None).unwrap().stream().unwrap();
        Dnn::with_options(&stream, testkit::options()).unwrap()
    })
}

fn large_gpus() -> Vec<Dnn> {
    testkit::large_gpus().iter().map(|device| handle(&device.stream().unwrap())).collect()
}

fn simulated(cache: Cache) -> Dnn {
    let stream = Simulator::shared().device().stream().unwrap();
    Dnn::with_options(&stream, Options::new().cache(cache)).unwrap()
}

fn volume(depth: usize, filters: usize) -> Case {
    Case::new(Convolution::new(), [1, 256, depth, 146, 258], [filters, 256, 3, 3, 3], [NCHW; 3])
        .unwrap()
}

/// Its im2col matrix has more than 2³² elements.
fn large_volume() -> Case {
    volume(19, 256)
}

#[test]
fn intermediates_stay_bounded() {
    for (dnn, direction) in offline().iter().flat_map(|dnn| Direction::ALL.map(|d| (dnn, d))) {
        let workspace =
            large_volume().going(direction).solutions(dnn, F16, "gemm/im2col")[0].workspace;
        assert!(workspace < 512 << 20, "{workspace} bytes for {direction:?}");
    }
}

#[test]
fn a_volume_that_is_cut_into_pieces_is_right() {
    for dnn in large_gpus() {
        // Races lie within a block, and every piece has the same blocks. The whole would take hours.
        let case = if testkit::checks_races() { volume(3, 8) } else { large_volume() };
        let columns = 2 * case.problem(F16).multiply_adds() as usize / case.layouts[1].shape[0];
        assert!(case.solutions(&dnn, F16, "gemm/im2col")[0].workspace < columns / 2);
        check_sample(&dnn, &case, &["gemm/im2col"]);
    }
}

fn check_pieces(direction: Direction) {
    let wide = Case::square([1, 64, 700, 750], [2, 3, 1, 1], NHWC).going(direction);
    large_gpus().iter().for_each(|dnn| check_sample(dnn, &wide, &["gemm", "winograd", "fft"]));
}

#[test]
fn an_image_that_is_cut_into_pieces_is_right() {
    check_pieces(Direction::Forward);
}

#[test]
fn a_data_gradient_that_is_cut_into_pieces_is_right() {
    check_pieces(Direction::BackwardData);
}

#[test]
fn a_weight_gradient_that_is_cut_into_pieces_is_right() {
    check_pieces(Direction::BackwardWeights);
}

fn check_sample(dnn: &Dnn, case: &Case, families: &[&str]) {
    let ([a, b], result) = case.direction.arrange(case.layouts);
    let random = |layout, seed| Specimen::<f16, 5>::random(dnn.stream(), layout, seed).unwrap();
    let (a, b, mut result) = (random(a, 1), random(b, 2), random(result, 3));
    let sums =
        Sums::new(case.direction, &case.convolution, a.initial().unwrap(), b.initial().unwrap());
    let (sums, shape) = (sums.normwise(), result.layout().shape);
    let sample = Sample::new(shape, |index| sums.output(index));
    for solution in families.iter().flat_map(|family| case.solutions(dnn, F16, family)) {
        let dnn = dnn.compile(&case.problem(F16), &solution.solver).unwrap();
        let call = match case.direction {
            Direction::Forward => Dnn::forward::<f16, 5>,
            Direction::BackwardData => Dnn::backward_data,
            Direction::BackwardWeights => Dnn::backward_weights,
        };
        result.restore().unwrap();
        call(
            &dnn,
            &case.convolution,
            a.view().unwrap(),
            b.view().unwrap(),
            result.view_mut().unwrap(),
        )
        .unwrap();
        let comparison = sample.compare(&result).unwrap();
        assert!(comparison.passed(), "{} for {case:?}: {comparison}", solution.solver);
    }
}

#[test]
fn solvers_with_32_bit_indices_decline_larger_tensors() {
    let [below, above] = [255, 256].map(|width| {
        Case::new(Convolution::new(), [1, 32, 512, 512, width], [1, 32, 1, 1, 1], [NCHW; 3])
            .unwrap()
    });
    for dnn in offline() {
        assert!(!below.solutions(&dnn, F32, "implicit-gemm").is_empty());
        let solutions = dnn.solutions(&above.problem(F32)).unwrap();
        assert_eq!(Vec::from_iter(solutions.iter().map(|s| &*s.solver)), ["direct/general"]);
    }
}

#[test]
fn the_last_element_counts_on_either_side_of_2_to_the_30() {
    check_last_element(1 << 30);
}

#[test]
fn the_last_element_counts_on_either_side_of_2_to_the_31() {
    check_last_element(1 << 31);
}

#[test]
fn the_last_element_counts_on_either_side_of_2_to_the_32() {
    check_last_element(1 << 32);
}

fn check_last_element(elements: usize) {
    const CHANNELS: usize = 32;
    let count = elements / CHANNELS;
    for dnn in large_gpus() {
        for (rows, arrangement) in
            [(count / 4096 - 1, NCHW), (count / 4096 + 1, NCHW), (count / 4096 + 1, NHWC)]
        {
            let case = Case::square([1, CHANNELS, rows, 4096], [1, 1, 1, 1], arrangement);
            let ([x_layout, w_layout, y_layout], stream) = (case.layouts, dnn.stream());
            let (mut x, mut y) =
                (stream.zeros(x_layout.len()).unwrap(), stream.zeros(y_layout.len()).unwrap());
            stream
                .write(&[f16::from_f32(3.0)], x.slice_mut(x_layout.len() - 1..).unwrap())
                .unwrap();
            let w = stream.upload(&[f16::from_f32(2.0); CHANNELS]).unwrap();
            let (x, w) = (x.view(x_layout).unwrap(), w.view(w_layout).unwrap());
            dnn.forward(&case.convolution, x, w, y.view_mut(y_layout).unwrap()).unwrap();
            let end = stream.download(y.slice(y_layout.len() - 2..).unwrap()).unwrap();
            assert_eq!(end, [0.0, 6.0].map(f16::from_f32), "{case:?}");
        }
    }
}

#[test]
fn a_nan_stays_in_its_windows_on_a_layer_where_winograd_is_quickest() {
    const CHANNELS: usize = 128;
    let stream = wavelane_dnn::Device::cpu().stream().unwrap();
    let dnn = wavelane_dnn::Dnn::with_options(&stream, testkit::options()).unwrap();
    let [image, filter] =
        [[1, CHANNELS, 56, 56], [CHANNELS, CHANNELS, 3, 3]].map(Layout::channels_last);
    let mut values = vec![1.0f32; image.len()];
    values[(20 * 56 + 20) * CHANNELS] = f32::NAN;
    let [x, w] = [values, vec![1.0; filter.len()]].map(|values| stream.upload(&values).unwrap());
    let (x, w) = (x.view(image).unwrap(), w.view(filter).unwrap());
    let mut y = stream.zeros::<f32>(image.len()).unwrap();
    let padded = wavelane_dnn::Convolution::new().padding([1, 1]);
    dnn.forward(&padded, x, w, y.view_mut(image).unwrap()).unwrap();
    let y = stream.download(&y).unwrap();
    assert_eq!(y.iter().filter(|value| value.is_nan()).count(), 3 * 3 * CHANNELS);
}

#[test]
fn a_large_value_stays_in_its_windows_unless_a_transform_is_allowed() {
    let case = Case::square([1, 8, 8, 8], [8, 3, 1, 1], NCHW);
    let [x_layout, w_layout, y_layout] = case.layouts;
    for dnn in handles_for(F32) {
        let lenient = dnn.with_policy(Policy::new().accuracy(Accuracy::Normwise));
        for solution in lenient.solutions(&case.problem(F32)).unwrap() {
            let transforms =
                ["winograd", "fft"].iter().any(|family| solution.solver.starts_with(family));
            let class = (solution.accuracy == Accuracy::Normwise, solution.error_bound.is_some());
            assert_eq!(class, (transforms, transforms), "{}", solution.solver);
        }
        let wide = Case::square([1, 128, 56, 56], [128, 3, 1, 1], NHWC).problem(F32);
        assert!(dnn.solutions(&wide).unwrap().iter().all(|it| it.accuracy == Accuracy::Full));
        let stream = dnn.stream();
        let values = (0..).map(|index| if index == 63 { 1e10 } else { 0.0 });
        let x = Specimen::<f32, 5>::from_values(stream, x_layout, values).unwrap();
        let (w, mut y) = (operand(stream, w_layout, 1), operand(stream, y_layout, 2));
        dnn.forward(&case.convolution, x.view().unwrap(), w.view().unwrap(), y.view_mut().unwrap())
            .unwrap();
        for ([.., row, column], value) in y_layout.indices().zip(y.values().unwrap()) {
            assert_eq!(value == 0.0, row < 6 || column < 6);
        }
    }
}

#[test]
fn a_1x1_convolution_takes_sliced_and_permuted_views() {
    let sliced = Arrangement { step: 2, pitch: 7, offset: 3, ..NCHW };
    for arrangement in [sliced, Arrangement::packed([3, 0, 4, 1, 2])] {
        let case = Case::square([2, 16, 5, 6], [8, 1, 1, 1], arrangement);
        for dnn in handles_for(F32) {
            Direction::ALL
                .into_iter()
                .for_each(|direction| case.going(direction).check_default(&dnn, F32));
        }
    }
}

#[test]
fn a_damaged_or_unwritable_cache_fails_no_convolution() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["kernels.sqlite", "tuning.sqlite"] {
        std::fs::write(folder.path().join(name), [0x55; 8192]).unwrap();
    }
    let case = Case::square([1, 2, 4, 4], [2, 3, 1, 1], NCHW);
    for place in [folder.path().to_owned(), folder.path().join("kernels.sqlite/below-a-file")] {
        let dnn = simulated(Cache::builder().folder(place).build());
        let dnn = dnn.with_policy(Policy::new().only("direct/general"));
        assert_eq!(dnn.find(&case.problem(F32)).unwrap().len(), 1);
        case.check_default(&dnn, F32);
    }
}

#[test]
fn a_search_never_times_the_naive_solver_beside_a_fast_one() {
    let problem = Case::square([2, 1280, 76, 52], [640, 1, 1, 1], NCHW).problem(ElementType::Bf16);
    for dnn in offline() {
        let solutions = dnn.solutions(&problem).unwrap();
        let naive = solutions.iter().find(|solution| solution.solver == "direct/general").unwrap();
        assert!(naive.time > 4 * solutions[0].time, "{solutions:?}");
    }
}

#[test]
fn new_image_sizes_compile_nothing_new() {
    let cache = Cache::builder().build();
    let dnn = simulated(cache.clone());
    for size in 0..200 {
        let case = Case::square([1, 32, 16 + size, 24 + size * 7 % 200], [32, 3, 1, 1], NHWC);
        assert!(dnn.explain(&case.problem(F16)).chosen().is_some());
    }
    assert!((1..=6).contains(&cache.stats().compiled), "{:?}", cache.stats());
}

#[test]
fn after_a_kernel_that_cannot_be_built_the_next_solver_runs() {
    let device = Simulator::shared().device();
    let (target, mut bundle) = (&device.properties().architecture, Bundle::new());
    let general =
        catalogue(target).into_iter().find(|kernel| kernel.name() == "DirectGeneral_f32").unwrap();
    let code = Compiler::for_device(&device).unwrap().compile(&general, target).unwrap();
    // SAFETY: the compiler has just made this code.
    unsafe { bundle.insert(&general, target, code) };
    let dnn = simulated(Cache::builder().bundle(bundle).without_compiling().build());
    let case = Case::square([2, 32, 9, 9], [32, 3, 1, 1], NCHW);
    let explanation = dnn.explain(&case.problem(F32));
    assert!(matches!(explanation.considered[0].verdict, Verdict::Failed(_)), "{explanation}");
    assert_eq!(explanation.chosen(), Some("direct/general"));
    case.check(&dnn, F32, &case.solutions(&dnn, F32, "direct/general")[0]);
}

#[test]
fn the_stated_workspace_is_enough_and_less_is_refused_before_any_launch() {
    for direction in Direction::ALL {
        let case = Case::square([2, 8, 9, 9], [8, 3, 1, 1], NCHW).going(direction);
        for mut dnn in handles_for(F32) {
            let solution = case.solutions(&dnn, F32, "winograd").swap_remove(0);
            dnn.set_workspace(Workspace::fixed(dnn.stream(), solution.workspace).unwrap());
            case.check(&dnn, F32, &solution);
            dnn.set_workspace(Workspace::fixed(dnn.stream(), solution.workspace - 1).unwrap());
            let refusal =
                dnn.compile(&case.problem(F32), &solution.solver).unwrap_err().to_string();
            assert!(refusal.contains(&format!("needs {} bytes", solution.workspace)), "{refusal}");
            dnn.set_workspace(Workspace::fixed(dnn.stream(), 0).unwrap());
            case.check_default(&dnn, F32);
        }
    }
}

#[test]
fn matrix_solvers_remain_without_a_workspace() {
    for (element, arrangement) in [(F16, NHWC), (F32, NCHW)] {
        for (dnn, direction) in offline().iter().flat_map(|dnn| Direction::ALL.map(|d| (dnn, d))) {
            let case =
                Case::square([128, 256, 14, 14], [256, 3, 1, 1], arrangement).going(direction);
            let lean = dnn.with_policy(Policy::new().workspace_limit(0));
            let best = lean.solutions(&case.problem(element)).unwrap().swap_remove(0);
            assert!(best.solver.starts_with("implicit-gemm"), "{best:?} for {direction:?}");
        }
    }
}

#[test]
fn a_split_weight_gradient_repeats_bit_for_bit() {
    let case = Case::square([4, 8, 24, 24], [8, 3, 1, 1], NCHW).going(Direction::BackwardWeights);
    let [x, w, y]: [Layout<5>; 3] = case.layouts;
    for dnn in handles_for(F32) {
        let solutions = dnn.solutions(&case.problem(F32)).unwrap();
        assert!(solutions.iter().all(|solution| solution.determinism == Determinism::Repeatable));
        let (x, dy) = (operand::<f32, 5>(dnn.stream(), x, 1), operand(dnn.stream(), y, 2));
        let [first, second] = [3, 4].map(|seed| {
            let mut dw = operand(dnn.stream(), w, seed);
            dnn.backward_weights(
                &case.convolution,
                x.view().unwrap(),
                dy.view().unwrap(),
                dw.view_mut().unwrap(),
            )
            .unwrap();
            dw.values().unwrap()
        });
        assert_eq!(first, second);
    }
}

#[test]
fn a_fused_call_adds_each_tiles_epilogue_to_its_record() {
    let (hopper, problem) =
        (&offline()[0], Case::square([64, 64, 56, 56], [256, 1, 1, 1], NHWC).problem(F16));
    let [bare, fused] =
        [false, true].map(|is_fused| hopper.solutions(&problem.fused(is_fused)).unwrap());
    let added = |solver: &str| {
        let [bare, fused] =
            [&bare, &fused].map(|all| all.iter().find(|it| it.solver == solver).unwrap().time);
        fused - bare
    };
    let [flat, tall] =
        ["64x256", "128x256"].map(|tile| added(&format!("implicit-gemm/hopper/{tile}")));
    assert!(flat > tall, "{flat:?} and {tall:?}");
    assert!(fused[0].basis == Basis::InstalledRecord && fused.len() == bare.len());
}

#[cfg(unix)]
#[test]
fn a_child_of_fork_convolves_on_the_cpu() {
    let stream = wavelane_dnn::Device::cpu().stream().unwrap();
    let dnn = wavelane_dnn::Dnn::with_options(&stream, testkit::options()).unwrap();
    let (image, filter) = ([2, 32, 32, 32], [32, 32, 1, 1]);
    let ones = stream.upload(&vec![1.0f32; 2 << 15]).unwrap();
    let convolve = || {
        let mut y = stream.zeros::<f32>(ones.len()).unwrap();
        let (x, w) = (ones.view(image).unwrap(), ones.view(filter).unwrap());
        dnn.forward(&wavelane_dnn::Convolution::new(), x, w, y.view_mut(image).unwrap()).unwrap();
        assert_eq!(stream.download(&y).unwrap(), vec![32.0; ones.len()]);
    };
    convolve();
    assert!(testkit::passes_in_child(convolve));
}
