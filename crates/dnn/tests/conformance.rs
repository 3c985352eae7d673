//! The same checks on every back end.

use std::time::Duration;

use proptest::prelude::*;
use testkit::{Arrangement, Simulator, applicable, arrangement, assert_matches, operand, poisoned};
use wavelane_dnn::kcache::Cache;
use wavelane_dnn::{
    Convolution, Dnn, Error, Float, Layout, Options, Policy, bf16, f16, hal, reference,
};

const NCHW: [usize; 4] = [3, 2, 1, 0];
const NHWC: [usize; 4] = [1, 3, 2, 0];

fn handles() -> Vec<Dnn> {
    testkit::streams()
        .iter()
        .map(|stream| Dnn::with_options(stream, testkit::options()).unwrap())
        .collect()
}

#[derive(Debug, Clone, Copy)]
struct Case {
    convolution: Convolution,
    x: Layout<4>,
    w: Layout<4>,
    y: Layout<4>,
}

impl Case {
    fn new(
        convolution: Convolution,
        x: [usize; 4],
        w: [usize; 4],
        arranged: [Arrangement<4>; 3],
    ) -> Option<Self> {
        let y = convolution.output_shape(x, w).ok()?;
        Some(Self { convolution, x: arranged[0].of(x), w: arranged[1].of(w), y: arranged[2].of(y) })
    }

    fn packed(convolution: Convolution, x: [usize; 4], w: [usize; 4], order: [usize; 4]) -> Self {
        Self::new(convolution, x, w, [Arrangement::packed(order); 3]).unwrap()
    }

    /// Runs the solvers that `choose` keeps, and returns their names.
    fn check<T: Float>(
        &self,
        dnn: &Dnn,
        choose: impl Fn(Vec<String>) -> Vec<String>,
    ) -> Vec<String> {
        let (stream, convolution) = (dnn.stream(), self.convolution);
        let (x, w) = (operand::<T, 4>(stream, self.x, 1), operand(stream, self.w, 2));
        let (x_view, w_view, mut y) =
            (x.view().unwrap(), w.view().unwrap(), poisoned(stream, self.y));
        let expected =
            reference::Forward { convolution, x: x.initial().unwrap(), w: w.initial().unwrap() };
        let solvers = choose(applicable(
            dnn.explain_forward(&convolution, x_view, w_view, y.view().unwrap()).unwrap(),
        ));
        let forced = solvers.iter().map(|solver| (&**solver, Policy::new().only(solver)));
        for (solver, policy) in forced.chain([("the default", Policy::new())]) {
            y.restore().unwrap();
            dnn.with_policy(policy)
                .forward(&convolution, x_view, w_view, y.view_mut().unwrap())
                .unwrap();
            assert_matches(stream, &y, &format!("{solver} for {self:?}"), |index| {
                expected.output(index)
            });
        }
        solvers
    }

    fn check_every_solver<T: Float>(&self) {
        for dnn in handles() {
            let solvers = self.check::<T>(&dnn, |solvers| solvers);
            let has_tensor_cores =
                dnn.stream().device().properties().architecture.is_hopper() && size_of::<T>() == 2;
            assert_eq!(
                solvers.iter().any(|solver| solver.contains("hopper")),
                has_tensor_cores,
                "{solvers:?}"
            );
        }
    }
}

fn case() -> impl Strategy<Value = Case> {
    let pair = |range: std::ops::Range<usize>| [range.clone(), range];
    let sliding = (pair(1..4), pair(1..3), pair(0..3), pair(0..3));
    let channels =
        || prop_oneof![1 => Just(0usize), 10 => 1..10usize, 3 => Just(16), 2 => 60..72usize];
    let sizes = (
        prop_oneof![3 => Just(1), 1 => 2..4usize],
        0..3usize,
        channels(),
        channels(),
        pair(0..10),
        pair(1..4),
    );
    (sliding, sizes, [arrangement(), arrangement(), arrangement()]).prop_filter_map(
        "the filter fits",
        |(
            (stride, dilation, before, after),
            (groups, n, c, k, [height, width], [r, s]),
            arranged,
        )| {
            let convolution = Convolution::new().stride(stride).dilation(dilation).groups(groups);
            let convolution = convolution.asymmetric_padding(before, after);
            Case::new(
                convolution,
                [n.max(k % 7), c * groups, height, width],
                [k * groups, c, r, s],
                arranged,
            )
        },
    )
}

proptest! {
    #![proptest_config(testkit::cases(96))]

    #[test]
    fn any_shape_strides_type_and_solver(case in case(), element in 0..4, pick: prop::sample::Index) {
        let one = |solvers: Vec<String>| Vec::from_iter(solvers.get(pick.index(solvers.len().max(1))).cloned());
        for dnn in handles() {
            match element {
                0 => case.check::<f16>(&dnn, one),
                1 => case.check::<bf16>(&dnn, one),
                2 => case.check::<f32>(&dnn, one),
                _ => case.check::<f64>(&dnn, one),
            };
        }
    }
}

#[test]
fn every_solver_on_a_padded_3x3_layer() {
    let convolution = Convolution::new().padding([1, 1]);
    Case::packed(convolution, [3, 72, 7, 9], [72, 72, 3, 3], NHWC).check_every_solver::<f16>();
    Case::packed(convolution, [3, 5, 7, 9], [131, 5, 3, 3], NCHW).check_every_solver::<f32>();
}

#[test]
fn every_solver_on_a_three_channel_stem() {
    let convolution = Convolution::new().stride([2, 2]).padding([3, 3]);
    Case::packed(convolution, [1, 3, 20, 18], [16, 3, 7, 7], NHWC).check_every_solver::<f16>();
}

#[test]
fn every_solver_when_height_and_width_differ_in_everything() {
    let convolution =
        Convolution::new().stride([3, 2]).dilation([1, 2]).asymmetric_padding([2, 0], [1, 3]);
    for order in [NHWC, NCHW] {
        Case::packed(convolution, [4, 16, 17, 14], [24, 16, 2, 3], order)
            .check_every_solver::<bf16>();
    }
}

#[test]
fn every_solver_on_wide_groups() {
    Case::packed(Convolution::new().groups(2), [2, 128, 9, 9], [528, 64, 1, 1], NHWC)
        .check_every_solver::<f16>();
}

#[test]
fn strides_and_padding_beyond_the_fast_solvers_still_work() {
    let far = Convolution::new().stride([1 << 40, 9]).padding([1 << 40, 130]);
    for dnn in handles() {
        Case::packed(far, [1, 8, 3, 12], [8, 8, 1, 2], NHWC).check::<f16>(&dnn, |solvers| solvers);
    }
}

#[test]
fn an_impossible_problem_names_its_field() {
    let field = |convolution: Convolution, w| match convolution.output_shape([1, 6, 5, 5], w) {
        Err(Error::Invalid { field, .. }) => field,
        other => panic!("{other:?}"),
    };
    let plain = Convolution::new();
    assert_eq!(field(plain.stride([1, 0]), [4, 6, 3, 3]), "stride");
    assert_eq!(field(plain.dilation([0, 1]), [4, 6, 3, 3]), "dilation");
    assert_eq!(field(plain.groups(0), [4, 6, 3, 3]), "groups");
    assert_eq!(field(plain.groups(4), [4, 1, 3, 3]), "groups");
    assert_eq!(field(plain, [4, 5, 3, 3]), "filter");
    assert_eq!(field(plain.dilation([3, 1]), [4, 6, 3, 3]), "filter");
    assert_eq!(field(plain.padding([usize::MAX, 0]), [4, 6, 3, 3]), "padding");
}

#[test]
fn a_wrong_output_or_foreign_buffer_leaves_the_handle_usable() {
    let foreign = Simulator::private().device().stream().unwrap().zeros::<f32>(1).unwrap();
    for dnn in handles() {
        let (x, mut y) = (dnn.stream().upload(&[3.0f32]).unwrap(), dnn.stream().zeros(2).unwrap());
        let x = x.view([1; 4]).unwrap();
        let mut run =
            |w, shape| dnn.forward(&Convolution::new(), x, w, y.view_mut::<4>(shape).unwrap());
        assert!(matches!(run(x, [1, 1, 1, 2]), Err(Error::Invalid { field: "output", .. })));
        assert!(matches!(
            run(foreign.view([1; 4]).unwrap(), [1; 4]),
            Err(Error::Device(hal::Error::WrongDevice { .. }))
        ));
        run(x, [1; 4]).unwrap();
        assert_eq!(dnn.stream().download(&y).unwrap(), [9.0, 0.0]);
    }
}

#[test]
fn tuning_decides_later_calls() {
    let case = Case::packed(Convolution::new(), [1, 8, 6, 6], [8, 8, 3, 3], NHWC);
    for stream in testkit::streams() {
        let dnn =
            Dnn::with_options(&stream, Options::new().cache(Cache::builder().build())).unwrap();
        let tensors = [case.x, case.w, case.y].map(|layout| poisoned::<f32, 4>(&stream, layout));
        let [x, w, y] = tensors.each_ref().map(|tensor| tensor.view().unwrap());
        let timings =
            dnn.tune_forward(&case.convolution, x, w, y, Duration::from_secs(60)).unwrap();
        assert_eq!(
            dnn.explain_forward(&case.convolution, x, w, y).unwrap().chosen(),
            Some(&*timings[0].solver)
        );
    }
}
