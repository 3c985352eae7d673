//! Random problems, and a solver's trial on those that it accepts. Half have an outlier.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::Range;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;
use testkit::{Arrangement, arrangement, outlier};
use wavelane_dnn::hal::ElementType::{self, Bf16, F16, F32, F64, I8};
use wavelane_dnn::kcache::select::Accuracy;
use wavelane_dnn::{Activation, Blend, Convolution, Direction, Dnn};

use crate::case::{Case, NCHW, NHWC, handles_for};

const SLOW_CASES: u32 = 24;
const CPU_CASES: u32 = 48;
const GPU_CASES: u32 = 240;

/// The problems to draw from.
#[derive(Clone)]
pub struct Shapes {
    pub groups: &'static [usize],
    /// In one group, on either side.
    pub channels: &'static [usize],
    pub images: Range<usize>,
    pub pixels: Range<usize>,
    pub taps: &'static [usize],
    pub stride: Range<usize>,
    pub dilation: Range<usize>,
    pub padding: Range<usize>,
    /// The share that have three spatial axes.
    pub deep: f64,
    /// Of the two in three whose tensors are all laid out alike.
    pub orders: &'static [Arrangement<5>],
}

pub const ANY: Shapes = Shapes {
    groups: &[1, 1, 2, 3],
    channels: &[1, 3, 4, 8, 17, 36],
    images: 1..4,
    pixels: 1..11,
    taps: &[1, 2, 3, 3, 5],
    stride: 1..4,
    dilation: 1..3,
    padding: 0..3,
    deep: 0.2,
    orders: &[NCHW, NHWC],
};

pub const POINTWISE: Shapes =
    Shapes { taps: &[1], stride: 1..2, padding: 0..1, channels: &[1, 3, 8, 36, 132], ..ANY };
pub const PLANES: Shapes =
    Shapes { groups: &[1], channels: &[3, 8, 72], pixels: 2..10, ..POINTWISE };
pub const PATCHES: Shapes = Shapes {
    groups: &[1, 1, 2],
    channels: &[1, 3, 8, 17],
    pixels: 3..14,
    taps: &[2, 3, 3, 5, 7],
    stride: 1..2,
    dilation: 1..2,
    deep: 0.0,
    ..ANY
};

fn activation() -> impl Strategy<Value = Activation> {
    select(vec![
        Activation::Identity,
        Activation::Relu,
        Activation::Logistic,
        Activation::GeluErf,
        Activation::Silu,
        Activation::LeakyRelu { slope: 0.25 },
        Activation::Elu { alpha: 0.5 },
    ])
}

pub fn cases(shapes: Shapes) -> impl Strategy<Value = Case> {
    let Shapes { groups, channels, images, pixels, taps, stride, dilation, padding, deep, orders } =
        shapes;
    let axis = || {
        let padding = (padding.clone(), padding.clone(), 0..2usize);
        (pixels.clone(), select(taps), stride.clone(), dilation.clone(), padding)
    };
    let sizes = (select(groups), images, select(channels), select(channels));
    let usual = || select(orders).prop_map(|order| [order; 3]);
    let arranged = prop_oneof![usual(), usual(), [arrangement(), arrangement(), arrangement()]];
    let blend = select(vec![Blend::OVERWRITE, Blend::OVERWRITE, Blend::new(-2.0, 3.0)]);
    let kind = (select(&Direction::ALL[..]), blend, prop::option::weighted(0.4, activation()));
    let flags = (prop::bool::weighted(deep), prop::bool::weighted(0.2));
    ([axis(), axis(), axis()], sizes, arranged, kind, flags).prop_filter_map(
        "the filter fits",
        move |(mut axes, (groups, n, c, k), arranged, kind, (is_deep, is_transposed))| {
            let [depth, ..] = &mut axes;
            *depth = match is_deep {
                true => (depth.0.min(3), depth.1.min(2), depth.2, depth.3, depth.4),
                false => (1, 1, 1, 1, (0, 0, 0)),
            };
            let ([d, h, w], [t, r, s]) = (axes.map(|axis| axis.0), axes.map(|axis| axis.1));
            let mut convolution = Convolution::new()
                .stride(axes.map(|axis| axis.2))
                .dilation(axes.map(|axis| axis.3))
                .asymmetric_padding(axes.map(|axis| axis.4.0), axes.map(|axis| axis.4.1))
                .groups(groups);
            let mut filter = [k * groups, c, t, r, s];
            if is_transposed {
                let extra = axes.map(|axis| axis.4.2.min(axis.2 - 1));
                convolution = convolution.transposed().output_padding(extra);
                filter = [c * groups, k, t, r, s];
            }
            let case = Case::new(convolution, [n, c * groups, d, h, w], filter, arranged)?;
            Some(Case { direction: kind.0, blend: kind.1, fusion: kind.2, ..case })
        },
    )
}

/// One solver or family, and where it must be seen to work.
#[derive(Clone)]
pub struct Trial {
    pub solver: &'static str,
    pub shapes: Shapes,
    pub directions: &'static [Direction],
    /// The types for real devices, and those for the simulator.
    pub elements: [&'static [ElementType]; 2],
    pub is_on: fn(&Dnn) -> bool,
}

pub fn is_cpu(dnn: &Dnn) -> bool {
    dnn.stream().device().is_cpu()
}

pub const EVERY_TYPE: &[ElementType] = &[F32, F16, Bf16, F64, I8];
pub const ON_GPUS: Trial = Trial {
    solver: "",
    shapes: ANY,
    directions: &Direction::ALL,
    elements: [&[F32, F16, Bf16], &[F32, Bf16]],
    is_on: |dnn| !is_cpu(dnn),
};
pub const ON_THE_CPU: Trial = Trial { is_on: is_cpu, elements: [EVERY_TYPE, &[]], ..ON_GPUS };

impl Trial {
    pub fn run(&self) {
        for &element in self.elements[0] {
            let is_wanted = |dnn: &&Dnn| {
                !testkit::is_simulated(dnn.stream().device()) || self.elements[1].contains(&element)
            };
            // Hopper is the simulated device that f16 runs on.
            let is_hoppers = self.solver.contains("split") || self.solver.contains("double");
            let handles = handles_for(if is_hoppers { F16 } else { element });
            for dnn in handles.iter().filter(|dnn| (self.is_on)(dnn)).filter(is_wanted) {
                self.run_on(&dnn.with_policy(dnn.policy().accuracy(Accuracy::Normwise)), element);
            }
        }
    }

    fn run_on(&self, dnn: &Dnn, element: ElementType) {
        let count = match (is_cpu(dnn), testkit::is_slow(dnn.stream().device())) {
            (true, _) => CPU_CASES,
            (_, true) => SLOW_CASES,
            _ => GPU_CASES,
        };
        let directions = if element == I8 { &[Direction::Forward] } else { self.directions };
        let seen = RefCell::new(HashSet::new());
        let check = |(case, pick, outlier): (Case, Index, _)| {
            let case = if element == I8 { case.going(Direction::Forward) } else { case };
            let solutions = case.solutions(dnn, element, self.solver);
            if !solutions.is_empty() {
                let solution = pick.get(&solutions);
                let outlier = Option::filter(outlier, |_| solution.accuracy == Accuracy::Full);
                Case { outlier, ..case }.check(dnn, element, solution);
                seen.borrow_mut().insert(case.direction);
            }
            Ok(())
        };
        let strategy = (cases(self.shapes.clone()), any::<Index>(), prop::option::of(outlier()));
        if let Err(failure) = TestRunner::new(testkit::cases(count)).run(&strategy, check) {
            panic!("{failure}");
        }
        let device = dnn.stream().device();
        for direction in directions {
            assert!(seen.borrow().contains(direction), "no {direction:?} in {element} on {device}");
        }
    }
}
