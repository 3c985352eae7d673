//! Products with wider outputs, a bias and an activation.

use testkit::{Arrangement, applicable, assert_matches, operand};
use wavelane_blas::kcache::verify::{Expected, value_at};
use wavelane_blas::{
    Activation, Conjugate, Element, Epilogue, Error, Layout, Policy, SummedInto, bf16, c32, c64,
    f16, reference,
};
use wavelane_primitives::product::MatrixUnit;

use crate::handles;

fn activated(activation: Activation, x: f64) -> f64 {
    let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
    match activation {
        Activation::Relu => (x + x.abs()) / 2.0,
        Activation::Gelu => x / 2.0 * (1.0 + inner.tanh()),
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::Elu { alpha } if x < 0.0 => alpha * x.exp_m1(),
        _ => x,
    }
}

fn check<T: SummedInto<U>, U: Element>(
    activation: Activation,
    order: [usize; 3],
    bias_axis: Option<usize>,
) {
    let (shape, [alpha, beta]) = ([2, 70, 75], [2.0, -1.0].map(T::Compute::from_f64));
    for blas in handles() {
        let (stream, arranged) = (blas.stream(), Arrangement::aligned(order));
        let (a, b) = (
            operand::<T, 3>(stream, arranged.of([2, 70, 19]), 1),
            operand::<T, 3>(stream, arranged.of([2, 19, 75]), 2),
        );
        let (mut c, bias) = (
            operand::<U, 3>(stream, arranged.of(shape), 3),
            operand::<U, 1>(stream, [shape[bias_axis.unwrap_or(0)]].into(), 4),
        );
        let epilogue = match bias_axis {
            Some(1) => Epilogue::new().bias_per_row(bias.view().unwrap()),
            Some(_) => Epilogue::new().bias_per_column(bias.view().unwrap()),
            None => Epilogue::new(),
        };
        let (a_view, b_view) = (a.view().unwrap(), b.view().unwrap());
        let solvers = applicable(blas.explain_gemm(a_view, b_view, c.view().unwrap()).unwrap());
        for solver in solvers
            .iter()
            .filter(|name| name.ends_with("64x64") || name.ends_with("x256") || *name == "cpu")
        {
            c.restore().unwrap();
            let forced = blas.with_policy(Policy::new().only(solver));
            forced
                .gemm_ex(
                    alpha,
                    a_view,
                    b_view,
                    beta,
                    c.view_mut().unwrap(),
                    epilogue.activation(activation),
                )
                .unwrap();
            assert_matches(stream, &c, solver, |index| {
                let product = reference::gemm(a.initial().unwrap(), b.initial().unwrap(), index);
                let mut sum = product.blend(alpha, beta, value_at(&c.initial().unwrap(), index));
                bias_axis.inspect(|&axis| {
                    sum.add_product(1.0, value_at(&bias.initial().unwrap(), [index[axis]]))
                });
                sum.map(|value| activated(activation, value.re).into())
            });
        }
    }
}

#[test]
fn narrow_inputs_give_wide_outputs() {
    check::<f16, f32>(Activation::Identity, [2, 1, 0], None);
    check::<bf16, f32>(Activation::Identity, [1, 2, 0], None);
    check::<i8, i32>(Activation::Identity, [2, 1, 0], None);
}

/// The inputs' lines are aligned words but no packs, and the output's end within a tile.
fn check_plain_sums<T: SummedInto<U>, U: Element>() {
    let ([batch, m, n, k], [one, zero]) = ([2, 37, 76, 204], [1.0, 0.0].map(T::Compute::from_f64));
    let [rows, columns] = [[2, 1, 0], [1, 2, 0]].map(Arrangement::packed);
    for blas in handles() {
        let stream = blas.stream();
        let a = operand::<T, 3>(stream, rows.of([batch, m, k]), 1);
        let b = operand::<T, 3>(stream, columns.of([batch, k, n]), 2);
        let mut c = operand::<U, 3>(stream, Arrangement::aligned([2, 1, 0]).of([batch, m, n]), 3);
        let (a_view, b_view) = (a.view().unwrap(), b.view().unwrap());
        let solvers = applicable(blas.explain_gemm(a_view, b_view, c.view().unwrap()).unwrap());
        let is_wanted = |name: &&String| name.starts_with("flexible") || name.ends_with("64x64");
        for solver in solvers.iter().filter(is_wanted) {
            c.restore().unwrap();
            let forced = blas.with_policy(Policy::new().only(solver));
            forced
                .gemm_ex(one, a_view, b_view, zero, c.view_mut().unwrap(), Epilogue::new())
                .unwrap();
            assert_matches(stream, &c, solver, |index| {
                reference::gemm(a.initial().unwrap(), b.initial().unwrap(), index)
            });
        }
    }
}

#[test]
fn wide_outputs_with_no_epilogue_stop_at_the_end_of_their_lines() {
    check_plain_sums::<i8, i32>();
    check_plain_sums::<bf16, f32>();
}

#[test]
fn a_bias_and_an_activation_are_applied_before_rounding() {
    check::<f16, f16>(Activation::Gelu, [2, 1, 0], Some(2));
    check::<bf16, f32>(Activation::Relu, [1, 2, 0], Some(2));
    check::<f64, f64>(Activation::Relu, [1, 2, 0], Some(1));
    check::<i8, i32>(Activation::Relu, [2, 1, 0], Some(1));
    check::<f16, f16>(Activation::Silu, [2, 1, 0], None);
    check::<f16, f16>(Activation::Elu { alpha: 0.5 }, [2, 1, 0], Some(2));
    check::<f64, f64>(Activation::Gelu, [1, 2, 0], Some(1));
}

#[test]
fn a_product_with_no_terms_is_still_activated() {
    let elu = Activation::Elu { alpha: 0.5 };
    for blas in handles().into_iter().take(2) {
        let stream = blas.stream();
        let a = stream.upload(&[f32::NAN; 6]).unwrap();
        for (alpha, depth) in [(0.0, 3), (1.0, 0)] {
            let (a, mut c) =
                (a.matrix(2, depth).unwrap(), stream.upload(&[-1.0f32, 2.0, 3.0, 4.0]).unwrap());
            blas.gemm_ex(
                alpha,
                a,
                a.t(),
                2.0,
                c.matrix_mut(2, 2).unwrap(),
                Epilogue::new().activation(elu),
            )
            .unwrap();
            let c = stream.download(&c).unwrap();
            assert!(
                (f64::from(c[0]) - activated(elu, -2.0)).abs() < 1e-6 && c[1..] == [4.0, 6.0, 8.0]
            );
        }
    }
}

#[test]
fn complex_products_on_matrix_cores_take_every_order_and_conjugation() {
    let (alpha, beta) = (c64::new(0.5, 2.0), c64::new(-1.0, 3.0));
    let with_solvers = |blas: wavelane_blas::Blas| {
        let architecture = &blas.stream().device().properties().architecture;
        let as_real = MatrixUnit::of(architecture, f64::TYPE).map(|_| "complex-as-real");
        let solvers =
            as_real.into_iter().chain(architecture.is_hopper().then_some("hopper-double"));
        Vec::from_iter(solvers.map(|solver| blas.with_policy(Policy::new().only(solver))))
    };
    for blas in handles().into_iter().flat_map(with_solvers) {
        let stream = blas.stream();
        for turn in 0..16 {
            let is_on = |bit: usize| turn >> bit & 1 == 1;
            let layout = |shape, bit| {
                if is_on(bit) { Layout::column_major(shape) } else { Layout::row_major(shape) }
            };
            let [a, b, mut c] = [([5, 7], 0), ([7, 3], 1), ([5, 3], 2)]
                .map(|(shape, bit)| operand::<c64, 2>(stream, layout(shape, bit), bit as u64));
            let [left, right] = [(&a, 2), (&b, 3)].map(|(it, bit)| {
                if is_on(bit) { it.view().unwrap().conj() } else { it.view().unwrap().into() }
            });
            blas.gemm(alpha, left, right, beta, c.view_mut().unwrap()).unwrap();
            let [a, b, old] = [&a, &b, &c].map(|it| it.initial().unwrap());
            assert_matches(stream, &c, &format!("turn {turn}"), |[i, j]| {
                let mut sum = Expected::default();
                for k in 0..7 {
                    let [x, y] = [(value_at(&a, [i, k]), 2), (value_at(&b, [k, j]), 3)]
                        .map(|(z, bit)| if is_on(bit) { z.conj() } else { z });
                    sum.add_product(x, y);
                }
                sum.blend(alpha, beta, value_at(&old, [i, j]))
            });
        }
    }
}

#[test]
fn complex_inputs_can_be_conjugated_but_not_activated() {
    for blas in handles() {
        let (stream, z) = (blas.stream(), c32::new(1.0, 2.0));
        let (a, mut c) = (stream.upload(&[z]).unwrap(), stream.zeros::<c32>(1).unwrap());
        let a = a.matrix(1, 1).unwrap();
        blas.gemm(z, a.conj(), a, c32::ZERO, c.matrix_mut(1, 1).unwrap()).unwrap();
        let outcome = blas.gemm_ex(
            z,
            a,
            a,
            z,
            c.matrix_mut(1, 1).unwrap(),
            Epilogue::new().activation(Activation::Relu),
        );
        assert!(matches!(outcome, Err(Error::Invalid { field: "activation", .. })));
        assert_eq!(stream.download(&c).unwrap(), [z * 5.0]);
    }
}
