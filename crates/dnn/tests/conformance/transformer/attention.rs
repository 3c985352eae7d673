//! Attention against its reference, with NaN wherever it must not look.

use testkit::Arrangement;
use wavelane_dnn::kcache::verify::{Comparison, Coverage, Expected, Specimen};
use wavelane_dnn::reference::AttentionSums;
use wavelane_dnn::{
    Attention, AttentionGradients, AttentionOutcome, Dnn, Element, Float, Layout, Policy, Result,
    Slice, View, bf16, f16,
};

use super::{assert_refused, handles, is_slow, tensor, values};

const PAGE: usize = 24;

#[derive(Debug, Clone, Copy, Default)]
struct Case {
    /// Batch, heads, key heads, queries, keys, and the two sizes of head.
    sizes: [usize; 7],
    is_causal: bool,
    window: Option<usize>,
    has_mask: bool,
    /// The second member has only these queries and keys.
    lengths: Option<[u32; 2]>,
    is_paged: bool,
    is_awkward: bool,
    /// The first member's last key and value are NaN.
    has_nan: bool,
}

impl Case {
    fn of(sizes: [usize; 7]) -> Self {
        Self { sizes, ..Self::default() }
    }

    fn causal(sizes: [usize; 7]) -> Self {
        Self { is_causal: true, ..Self::of(sizes) }
    }

    fn layout(&self, shape: [usize; 4]) -> Layout<4> {
        let awkward = Arrangement {
            order: [2, 3, 0, 1],
            step: 1,
            pitch: 3,
            reversed: [true, false, false, true],
            offset: 1,
        };
        if self.is_awkward { awkward } else { Arrangement::packed([3, 1, 2, 0]) }.of(shape)
    }

    fn check<T: Float>(&self, dnn: &Dnn, with_gradients: bool) -> Result<()> {
        let [batch, heads, kv_heads, queries, keys, head_size, value_size] = self.sizes;
        let entries = keys.div_ceil(PAGE);
        let lengths = [0, 1].map(|which| {
            let whole = [queries, keys][which] as f64;
            Vec::from_iter((0..batch).map(|member| {
                self.lengths.filter(|_| member == 1).map_or(whole, |own| own[which].into())
            }))
        });
        let table = Vec::from_iter((0..batch * entries).rev().map(|page| page as f64));
        let [query_lengths, key_lengths] =
            lengths.each_ref().map(|it| tensor::<u32, 1>(dnn, [batch], it));
        let pages = tensor::<u32, 2>(dnn, [batch, entries], &table);
        let cache = |seed, size| {
            let shape = if self.is_paged {
                [batch * entries, kv_heads, PAGE, size]
            } else {
                [batch, kv_heads, keys, size]
            };
            let layout = Layout::row_major(shape);
            let spoilt = |([outer, _, token, _], value): ([usize; 4], f64)| {
                let entry =
                    if self.is_paged { batch * entries - 1 - outer } else { outer * entries };
                let (member, key) = (entry / entries, entry % entries * PAGE + token);
                if key + usize::from(self.has_nan && member == 0) >= lengths[1][member] as usize {
                    f64::NAN
                } else {
                    value
                }
            };
            tensor::<T, 4>(
                dnn,
                self.layout(shape),
                &Vec::from_iter(layout.indices().zip(values::<T>(seed, layout.len())).map(spoilt)),
            )
        };
        let of_rows = |seed, size| {
            let layout = self.layout([batch, heads, queries, size]);
            tensor::<T, 4>(dnn, layout, &values::<T>(seed, if seed > 0 { layout.len() } else { 0 }))
        };
        let inputs = [of_rows(1, head_size), cache(2, head_size), cache(3, value_size)];
        let mut biases = values::<T>(4, if self.has_mask { heads * queries * keys } else { 1 });
        let is_hidden = |i: usize| i / keys.max(1) % 5 == 1 || i.is_multiple_of(7);
        biases
            .iter_mut()
            .enumerate()
            .filter(|(i, _)| is_hidden(*i))
            .for_each(|(_, bias)| *bias = f64::NEG_INFINITY);
        let mask = tensor::<T, 3>(
            dnn,
            if self.has_mask { [heads, queries, keys] } else { [1; 3] },
            &biases,
        );
        let [attention, on_host] = [false, true].map(|on_host| {
            let mut attention =
                self.window.map_or(Attention::new(), |window| Attention::new().window(window));
            attention = if self.is_causal { attention.causal() } else { attention };
            attention = if self.has_mask {
                attention.mask(view(&mask, on_host)).scale(0.1)
            } else {
                attention
            };
            attention =
                if self.is_paged { attention.pages(view(&pages, on_host)) } else { attention };
            let [queries, keys] =
                [&query_lengths, &key_lengths].map(|it| view(it, on_host).into_slice().unwrap());
            if self.lengths.is_some() || self.is_paged {
                attention.query_lengths(queries).key_lengths(keys)
            } else {
                attention
            }
        });
        let (views, sums) = (
            inputs.each_ref().map(|it| view(it, false)),
            AttentionSums {
                attention: on_host,
                inputs: inputs.each_ref().map(|it| view(it, true)),
            },
        );
        let (mut o, mut log_sums) =
            (of_rows(0, value_size), tensor::<f32, 3>(dnn, [batch, heads, queries], &[]));
        dnn.attention_for_training(&attention, views, o.view_mut()?, log_sums.view_mut()?)?;
        let what = format!(
            "{self:?} in {} by {} on {}",
            T::TYPE,
            dnn.attention_solver(&attention, views)?,
            dnn.stream().device()
        );
        let (found_o, found_sums) = (o.values()?, log_sums.values()?);
        let outcome = AttentionOutcome {
            o: Slice::from(&found_o[..]).view(o.layout().shape)?,
            log_sums: Slice::from(&found_sums[..]).view([batch, heads, queries])?,
        };
        assert_heads(&o, &format!("o of {what}"), &|row| {
            let (head, log_sum) = sums.output(row);
            assert!(
                log_sum.admits::<f32>(outcome.log_sums.get(row).unwrap().to_c64()),
                "the log-sum {row:?} of {what}"
            );
            head
        })?;
        if !with_gradients || self.is_paged {
            return Ok(());
        }

        let d_o = of_rows(5, value_size);
        let [first, second] = [(); 2].map(|()| {
            let mut results = inputs.each_ref().map(|it| tensor::<T, 4>(dnn, it.layout(), &[]));
            let [q, k, v] = results.each_mut().map(|it| it.view_mut().unwrap());
            let outcome = AttentionOutcome { o: view(&o, false), log_sums: view(&log_sums, false) };
            dnn.attention_backward(
                &attention,
                views,
                outcome,
                view(&d_o, false),
                AttentionGradients { q, k, v },
            )
            .unwrap();
            results
        });
        let d_o = view(&d_o, true);
        assert_heads(&first[0], &format!("dq of {what}"), &|row| {
            sums.query_gradient(&outcome, &d_o, row)
        })?;
        for (which, name) in ["dk", "dv"].into_iter().enumerate() {
            assert_heads(&first[1 + which], &format!("{name} of {what}"), &|key| {
                sums.key_gradients(&outcome, &d_o, key)[which].clone()
            })?;
        }
        for (first, second) in first.iter().zip(&second) {
            assert!(
                bytemuck::cast_slice::<T, u8>(&first.values()?)
                    == bytemuck::cast_slice::<T, u8>(&second.values()?),
                "{what} does not repeat"
            );
        }
        Ok(())
    }
}

fn view<T: Element, const N: usize>(specimen: &Specimen<T, N>, on_host: bool) -> View<'_, T, N> {
    if on_host { specimen.initial() } else { specimen.view() }.unwrap()
}

/// Checks about 24 whole heads, and the last.
fn assert_heads<T: Float>(
    result: &Specimen<T, 4>,
    what: &str,
    expected: &dyn Fn([usize; 3]) -> Vec<Expected>,
) -> Result<()> {
    let ([outer @ .., size], found) = (result.layout().shape, result.values()?);
    let heads = Layout::row_major(outer);
    let step = (heads.len() / 24) | 1;
    for number in (0..heads.len()).step_by(step).chain(heads.len().checked_sub(1)) {
        let (index, head) = (heads.nth_index(number), &found[number * size..][..size]);
        let expected = expected(index);
        let comparison =
            Comparison::of(View::from(head), Coverage::Full, |[column]| expected[column]);
        assert!(comparison.passed(), "head {index:?} of {what}: {comparison}");
    }
    Ok(())
}

/// They have heads of up to 64, so that one tile of each kind serves them all.
fn small_cases() -> [Case; 7] {
    [
        Case { has_nan: true, ..Case::causal([1, 2, 1, 40, 75, 40, 24]) },
        Case { window: Some(30), lengths: Some([21, 50]), ..Case::of([2, 1, 1, 35, 101, 64, 64]) },
        Case { has_mask: true, ..Case::of([1, 2, 2, 7, 70, 8, 16]) },
        Case { is_paged: true, lengths: Some([1, 30]), ..Case::causal([2, 4, 1, 1, 330, 16, 16]) },
        Case { lengths: Some([9, 0]), ..Case::causal([2, 1, 1, 20, 11, 16, 8]) },
        Case::of([1, 1, 1, 33, 130, 16, 16]),
        Case::of([1, 1, 1, 3, 0, 8, 8]),
    ]
}

#[test]
fn every_setting_matches_on_every_kind_of_matrix_core() -> Result<()> {
    for dnn in handles(&["gfx942", "gfx1100", "sm_90a"]) {
        for case in small_cases() {
            case.check::<bf16>(&dnn, true)?;
            if !is_slow(&dnn) {
                case.check::<f16>(&dnn, true)?;
            }
        }
    }
    Ok(())
}

#[test]
fn the_portable_kernels_take_any_strides() -> Result<()> {
    for dnn in handles(&["gfx942"]) {
        for case in small_cases()
            .into_iter()
            .step_by(if is_slow(&dnn) { 2 } else { 1 })
            .chain([Case::causal([1, 2, 1, 2, 40, 255, 129])])
        {
            Case { is_awkward: true, ..case }.check::<f32>(&dnn, true)?;
            if !is_slow(&dnn) {
                case.check::<bf16>(
                    &dnn.with_policy(Policy::new().architecture_specific(false)),
                    true,
                )?;
            }
        }
    }
    Ok(())
}

#[test]
fn hoppers_kernels_match() -> Result<()> {
    let is_hopper = |dnn: &Dnn| dnn.stream().device().properties().architecture.is_hopper();
    for dnn in handles(&["sm_90a"]).into_iter().filter(is_hopper) {
        let x = dnn.stream().zeros::<bf16>(64 * 64)?;
        assert_eq!(
            dnn.attention_solver(&Attention::new(), [x.view([1, 1, 64, 64])?; 3])?,
            "hopper"
        );
        Case { has_nan: true, ..Case::causal([1, 2, 1, 260, 150, 40, 24]) }
            .check::<bf16>(&dnn, true)?;
        Case { window: Some(140), ..Case::of([1, 1, 1, 50, 300, 64, 64]) }
            .check::<bf16>(&dnn, true)?;
        Case::of([1, 1, 1, 48, 70, 72, 128]).check::<f16>(&dnn, true)?;
        for size in [64, 128, 256].into_iter().filter(|_| !is_slow(&dnn)) {
            Case::causal([5, 12, 4, 650, 650, size, size]).check::<f16>(&dnn, size < 256)?;
            Case::of([9, 8, 8, 197, 77, size - 24, size]).check::<bf16>(&dnn, size < 256)?;
            Case { window: Some(200), has_nan: true, ..Case::of([2, 2, 1, 500, 777, size, size]) }
                .check::<bf16>(&dnn, size < 256)?;
        }
    }
    Ok(())
}

/// The larger tiles are taken only where they fill the GPU.
#[test]
fn wide_heads_and_many_rows_match() -> Result<()> {
    for dnn in handles(&["gfx942", "sm_90a"]) {
        let dnn = dnn.with_policy(dnn.policy().exclude("hopper"));
        let blocks = if dnn.stream().device().is_cpu() {
            2
        } else {
            2 * dnn.stream().device().properties().compute_units as usize
        };
        if is_slow(&dnn) {
            Case::causal([blocks, 1, 1, 70, 70, 72, 128]).check::<f16>(&dnn, false)?;
            continue;
        }
        // The CPU has one kernel for all.
        for size in
            [256, 128, 64].into_iter().take(if dnn.stream().device().is_cpu() { 1 } else { 3 })
        {
            Case::causal([blocks.div_ceil(6), 2, 1, 333, 400, size, size])
                .check::<bf16>(&dnn, true)?;
            Case { has_nan: true, ..Case::causal([1, 2, 2, 150, 150, size - 8, size]) }
                .check::<f16>(&dnn, true)?;
            Case {
                is_paged: true,
                lengths: Some([2, 777]),
                ..Case::causal([2, 8, 2, 2, 2100, size, size])
            }
            .check::<bf16>(&dnn, false)?;
        }
    }
    Ok(())
}

/// For other simulated GPUs than the usual, which `HIPSIM_DEVICES` names.
#[test]
fn every_tile_matches_on_a_chosen_simulator() -> Result<()> {
    for dnn in handles(&[]).into_iter().filter(is_slow) {
        let blocks = 2 * dnn.stream().device().properties().compute_units as usize;
        for size in [64, 128, 256] {
            Case::causal([blocks, 1, 1, 66, 70, size, size]).check::<bf16>(&dnn, false)?;
            Case::causal([1, 2, 1, 66, 140, size, size - 8]).check::<f16>(&dnn, size < 256)?;
        }
    }
    Ok(())
}

#[test]
fn bad_lengths_and_pages_stay_in_bounds() -> Result<()> {
    for dnn in handles(&["gfx942"]) {
        let stream = dnn.stream();
        let (new, mut cache, mut o) = (
            stream.upload(&[bf16::ONE; 4 * 2 * 8])?,
            stream.zeros::<bf16>(3 * 4 * 8)?,
            stream.zeros::<bf16>(4 * 2 * 8)?,
        );
        let (lengths, table) = (
            stream.upload(&[5, u32::MAX, 1, 6])?,
            stream.upload(&[2, 0, 1, 1, 1, u32::MAX, 3, 1 << 31])?,
        );
        let attention = Attention::new().causal().key_lengths(&lengths).pages(table.matrix(4, 2)?);
        let (shape, pages) = ([4, 1, 2, 8], [3, 1, 4, 8]);
        dnn.append_to_cache(&attention, new.view(shape)?, cache.view_mut(pages)?)?;
        let slots = Vec::from_iter(
            stream
                .download(&cache)?
                .chunks(8)
                .map(|head| head.iter().map(|x| x.to_f32()).sum::<f32>() / 8.0),
        );
        assert_eq!(slots, [1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1].map(|x: u8| f32::from(x)));
        dnn.attention(
            &attention.query_lengths(&lengths),
            [new.view(shape)?, cache.view(pages)?, cache.view(pages)?],
            o.view_mut(shape)?,
        )?;
        assert!(stream.download(&o)?.iter().all(|x| (0.0..=1.0).contains(&x.to_f32())));
    }
    Ok(())
}

#[test]
fn the_workspace_grows_no_faster_than_the_length_and_errors_name_the_argument() -> Result<()> {
    for dnn in handles(&["gfx942"]) {
        let (x, mut o) =
            (dnn.stream().zeros::<bf16>(64 << 14)?, dnn.stream().zeros::<bf16>(64 << 14)?);
        let of = |shape: [usize; 4]| x.view(shape).unwrap();
        let mut run = |dnn: &Dnn, attention: Attention<'_, bf16>, [q, k]: [[usize; 4]; 2]| {
            dnn.attention(&attention, [of(q), of(k), of(k)], o.view_mut(q)?)
        };
        for queries in [None, Some(1)] {
            let [short, long] = [1 << 10, 1 << 14].map(|keys| {
                dnn.workspace_needed(|dnn| {
                    run(
                        dnn,
                        Attention::new(),
                        [[1, 1, queries.unwrap_or(keys), 64], [1, 1, keys, 64]],
                    )
                })
                .unwrap()
            });
            assert!(long <= 16 * short, "{short} and {long}");
        }
        let plain = [[1, 2, 3, 8]; 2];
        assert_refused(run(&dnn, Attention::new(), [[1, 3, 3, 8], plain[0]]), "k");
        assert_refused(run(&dnn, Attention::new(), [[1, 1, 1, 257]; 2]), "q");
        assert_refused(run(&dnn, Attention::new().window(0), plain), "window");
        assert_refused(run(&dnn, Attention::new().mask(of([1, 1, 3, 4])), plain), "mask");
        assert_refused(
            run(&dnn, Attention::new().key_lengths(&dnn.stream().zeros(2)?), plain),
            "key_lengths",
        );
    }
    Ok(())
}

#[test]
fn the_reference_s_gradients_are_slopes() -> Result<()> {
    let (shapes, rows) = ([[1, 2, 3, 2], [1, 1, 4, 2], [1, 1, 4, 2]], Layout::row_major([1, 2, 3]));
    let (inputs, d_o) = ([1, 2, 3].map(|seed| values::<f64>(seed, 12)), values::<f64>(4, 12));
    fn sums<'a>(inputs: &'a [Vec<f64>; 3], shapes: [[usize; 4]; 3]) -> AttentionSums<'a, f64> {
        AttentionSums {
            attention: Attention::new().window(3),
            inputs: [0, 1, 2].map(|i| Slice::from(&inputs[i][..]).view(shapes[i]).unwrap()),
        }
    }
    let output = |inputs: &[Vec<f64>; 3]| {
        Vec::from_iter(
            rows.indices()
                .flat_map(|row| sums(inputs, shapes).output(row).0)
                .map(|it| it.value().re),
        )
    };
    let (o, exact) = (output(&inputs), sums(&inputs, shapes));
    let log_sums = Vec::from_iter(rows.indices().map(|row| exact.output(row).1.value().re as f32));
    let outcome = AttentionOutcome {
        o: Slice::from(&o[..]).view(shapes[0])?,
        log_sums: Slice::from(&log_sums[..]).view(rows)?,
    };
    let gradient = Slice::from(&d_o[..]).view(shapes[0])?;
    for (which, shape) in shapes.into_iter().enumerate() {
        for (position, [head @ .., column]) in Layout::row_major(shape).indices().enumerate() {
            let loss = |step: f64| {
                let mut moved = inputs.clone();
                moved[which][position] += step;
                output(&moved).iter().zip(&d_o).map(|(o, d_o)| o * d_o).sum::<f64>()
            };
            let found = match which {
                0 => exact.query_gradient(&outcome, &gradient, head)[column],
                _ => exact.key_gradients(&outcome, &gradient, head)[which - 1][column],
            };
            assert!(((loss(1e-6) - loss(-1e-6)) / 2e-6 - found.value().re).abs() < 1e-5);
        }
    }
    Ok(())
}
