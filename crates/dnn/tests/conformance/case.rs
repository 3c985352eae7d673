//! A convolution with layouts for its tensors, and checking it against the reference.

use std::sync::Once;

use rayon::prelude::*;
use testkit::{Arrangement, Outlier, assert_matches, operand, poisoned};
use wavelane_dnn::hal::ElementType;
use wavelane_dnn::kcache::verify::{Coverage, Specimen, random};
use wavelane_dnn::reference::{self, Sums};
use wavelane_dnn::{
    Activation, Blend, Convolution, Direction, Dnn, Element, Epilogue, Float, Layout,
    Normalization, Operand, Problem, Slice, Solution, Stream, bf16, catalogue, f16,
};

pub const NCHW: Arrangement<5> = packed([4, 3, 2, 1, 0]);
pub const NHWC: Arrangement<5> = packed([1, 4, 3, 2, 0]);

const fn packed(order: [usize; 5]) -> Arrangement<5> {
    Arrangement { order, step: 1, pitch: 1, reversed: [false; 5], offset: 0 }
}

pub fn handle(stream: &Stream) -> Dnn {
    static WARM_UP: Once = Once::new();
    let (dnn, device) = (Dnn::with_options(stream, testkit::options()).unwrap(), stream.device());
    let is_whole_suite = std::env::args().skip(1).all(|argument| argument.starts_with('-'));
    if is_whole_suite && !testkit::is_slow(device) && !device.is_cpu() {
        // The tests need nearly every kernel, and this compiles them on all cores.
        WARM_UP.call_once(|| {
            let kernels = catalogue(&device.properties().architecture);
            kernels
                .par_iter()
                .for_each(|kernel| drop(testkit::cache().load(device, kernel).unwrap()));
        });
    }
    dnn
}

/// The real devices, and the one simulated device that this type is tested on. Each kernel that the
/// simulator runs costs a run of the host's compiler.
pub fn handles_for(element: ElementType) -> Vec<Dnn> {
    let simulated = match element {
        ElementType::F32 | ElementType::F64 => "gfx942",
        ElementType::F16 => "sm_90a",
        _ => "gfx1100",
    };
    let is_wanted = |dnn: &Dnn| testkit::has_turn(dnn.stream().device(), &[simulated]);
    testkit::streams().iter().map(handle).filter(is_wanted).collect()
}

#[derive(Debug, Clone, Copy)]
pub struct Case {
    pub direction: Direction,
    pub convolution: Convolution,
    /// Those of x, w and y.
    pub layouts: [Layout<5>; 3],
    pub blend: Blend,
    /// Going forward, also adds a bias and a residual, and normalises.
    pub fusion: Option<Activation>,
    pub outlier: Option<Outlier>,
}

impl Case {
    pub fn new(
        convolution: Convolution,
        x: [usize; 5],
        w: [usize; 5],
        arranged: [Arrangement<5>; 3],
    ) -> Option<Self> {
        let shapes = [x, w, convolution.output_shape(x, w).ok()?];
        let layouts = [0, 1, 2].map(|tensor| arranged[tensor].of(shapes[tensor]));
        let (direction, blend) = (Direction::Forward, Blend::OVERWRITE);
        Some(Self { direction, convolution, layouts, blend, fusion: None, outlier: None })
    }

    /// A square filter over flat images, padded by half of it.
    pub fn square(
        [n, c, h, w]: [usize; 4],
        [k, side, stride, groups]: [usize; 4],
        arrangement: Arrangement<5>,
    ) -> Self {
        let convolution = Convolution::new().stride([1, stride, stride]).groups(groups);
        let convolution = convolution.padding([0, side / 2, side / 2]);
        Self::new(convolution, [n, c, 1, h, w], [k, c / groups, 1, side, side], [arrangement; 3])
            .unwrap()
    }

    pub fn going(self, direction: Direction) -> Self {
        Self { direction, ..self }
    }

    pub fn problem(&self, element: ElementType) -> Problem {
        let new = match element {
            ElementType::F16 => Problem::new::<f16, 5>,
            ElementType::Bf16 => Problem::new::<bf16, 5>,
            ElementType::F64 => Problem::new::<f64, 5>,
            ElementType::I8 => Problem::new::<i8, 5>,
            _ => Problem::new::<f32, 5>,
        };
        let [x, w, y]: [Layout<5>; 3] = self.layouts;
        new(self.direction, &self.convolution, x, w, y).unwrap()
    }

    /// The solutions of a solver or family, best first.
    pub fn solutions(&self, dnn: &Dnn, element: ElementType, family: &str) -> Vec<Solution> {
        let only = dnn.with_policy(dnn.policy().only(family));
        only.solutions(&self.problem(element)).unwrap_or_default()
    }

    /// Forces a solution, and compares every output with the reference.
    pub fn check(&self, dnn: &Dnn, element: ElementType, solution: &Solution) {
        let dnn = &dnn.compile(&self.problem(element), &solution.solver).unwrap();
        match (element, self.direction) {
            (ElementType::F16, Direction::Forward) => self.forward::<f16>(dnn, solution),
            (ElementType::Bf16, Direction::Forward) => self.forward::<bf16>(dnn, solution),
            (ElementType::F32, Direction::Forward) => self.forward::<f32>(dnn, solution),
            (ElementType::F64, Direction::Forward) => self.forward::<f64>(dnn, solution),
            (ElementType::I8, _) => self.forward::<i8>(dnn, solution),
            (ElementType::F16, _) => self.backward::<f16>(dnn, solution),
            (ElementType::Bf16, _) => self.backward::<bf16>(dnn, solution),
            (ElementType::F32, _) => self.backward::<f32>(dnn, solution),
            _ => self.backward::<f64>(dnn, solution),
        }
    }

    /// Checks the solver that a plain call takes.
    pub fn check_default(&self, dnn: &Dnn, element: ElementType) {
        self.check(dnn, element, &dnn.solutions(&self.problem(element)).unwrap()[0]);
    }

    fn inputs<T: Element>(&self, stream: &Stream) -> [Specimen<T, 5>; 2] {
        testkit::inputs(stream, self.direction.arrange(self.layouts).0, self.outlier)
    }

    fn result<T: Element>(&self, stream: &Stream) -> Specimen<T, 5> {
        let (_, layout) = self.direction.arrange(self.layouts);
        if self.blend == Blend::OVERWRITE {
            poisoned(stream, layout)
        } else {
            operand(stream, layout, 3)
        }
    }

    fn compare<T: Operand, U: Element>(
        &self,
        stream: &Stream,
        solution: &Solution,
        [a, b]: &[Specimen<T, 5>; 2],
        result: &Specimen<U, 5>,
        epilogue: &Epilogue<'_, U, 5>,
    ) {
        let sums = Sums::new(
            self.direction,
            &self.convolution,
            a.initial().unwrap(),
            b.initial().unwrap(),
        );
        let sums = if solution.error_bound.is_some() { sums.normwise() } else { sums };
        let old = result.initial().unwrap();
        let expected = |index| {
            reference::finished(epilogue, sums.output(index), index, old.get(index).unwrap())
        };
        let context = format!("{} for {self:?}", solution.solver);
        assert_matches(stream, result, &context, expected);
        if let Some(bound) = solution.error_bound.filter(|_| result.layout().len() >= 64) {
            let error = result.compare(Coverage::Full, expected).unwrap().relative_error();
            assert!(error <= bound, "{context}: normwise error {error:e} in {}", U::TYPE);
        }
    }

    fn forward<T: Operand>(&self, dnn: &Dnn, solution: &Solution) {
        let stream = dnn.stream();
        let (inputs, mut y) = (self.inputs::<T>(stream), self.result::<T::Output>(stream));
        let channels = Layout::row_major([y.layout().shape[1]]);
        let (bias, residual) = (operand(stream, channels, 4), operand(stream, y.layout(), 5));
        let positive = random::<f64>(6).map(|value| Element::from_f64(value + 1.5));
        let statistics = [7, 8, 9].map(|seed| operand(stream, channels, seed));
        let variance = Specimen::from_values(stream, channels, positive).unwrap();
        let [on_device, on_host] = [false, true].map(|on_host| {
            let plain = Epilogue::new().blend(self.blend);
            let Some(activation) = self.fusion else { return plain };
            let residual = if on_host { residual.initial() } else { residual.view() };
            let added = plain.bias(slice(&bias, on_host)).residual(residual.unwrap());
            if T::TYPE == ElementType::I8 {
                return added.activation(Activation::Relu);
            }
            let [scale, shift, mean] = statistics.each_ref().map(|vector| slice(vector, on_host));
            let (variance, epsilon) = (slice(&variance, on_host), 0.125);
            added
                .normalization(Normalization { scale, shift, mean, variance, epsilon })
                .activation(activation)
        });
        let [x, w] = inputs.each_ref().map(|input| input.view().unwrap());
        dnn.forward_ex(&self.convolution, x, w, y.view_mut().unwrap(), on_device).unwrap();
        self.compare(stream, solution, &inputs, &y, &on_host);
    }

    fn backward<T: Float + Operand>(&self, dnn: &Dnn, solution: &Solution) {
        let stream = dnn.stream();
        let (inputs, mut result) = (self.inputs::<T>(stream), self.result::<T>(stream));
        let [a, b] = inputs.each_ref().map(|input| input.view().unwrap());
        let call = match self.direction {
            Direction::BackwardData => Dnn::backward_data_ex,
            _ => Dnn::backward_weights_ex,
        };
        call(dnn, &self.convolution, a, b, result.view_mut().unwrap(), self.blend).unwrap();
        self.compare(stream, solution, &inputs, &result, &Epilogue::new().blend(self.blend));
    }
}

fn slice<T: Element>(vector: &Specimen<T, 1>, on_host: bool) -> Slice<'_, T> {
    if on_host { vector.initial().unwrap().into_slice().unwrap() } else { vector.memory() }
}
