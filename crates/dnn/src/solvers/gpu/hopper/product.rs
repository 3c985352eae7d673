//! One launch of implicit_hopper.hip: a convolution, one phase of a data gradient, or all of them.

use wavelane_hal::{DevicePtr, TensorMap};
use wavelane_kcache::select::Declined;
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::Flag;
use wavelane_primitives::counting::Counter;
use wavelane_primitives::plan::{Outcome, Plan, Running};
use wavelane_primitives::product::hopper::{LINE_ELEMENTS, Map, output_map};
use wavelane_primitives::product::{Loading, MOST_PHASES, OutputParams, Product, Tile, TileGrid};

use super::maps::{self, Image, Windows};
use super::staging::Staged;
use super::{LINE, kernel};
use crate::Direction;
use crate::form::Form;
use crate::solvers::gpu::product::{Phases, Scratch, weights_product};
use crate::tensor::{CHANNEL, Channels, GROUP, OUTER, X, Y, Z};

/// Mirrors `Mapping`.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(u32)]
enum Mapping {
    Matrix,
    Flat,
    Volume,
}

/// Mirrors `Phase`.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct PhaseParams {
    lines: Counter,
    first_tap: [i32; 3],
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Params {
    input: TensorMap,
    output_map: TensorMap,
    second: [TensorMap; MOST_PHASES],
    grid: TileGrid,
    output: OutputParams,
    filter: DevicePtr,
    #[hip("")]
    layout: InputLayout,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct InputLayout {
    filter_bytes: u32,
    windows: Counter,
    phases: [PhaseParams; MOST_PHASES],
    #[hip("first_corner step dilation")]
    sliding: [[i32; 3]; 3],
    channels: u32,
    filters: u32,
    lines_in_filter: u32,
    #[hip("input_plane second_plane")]
    plane_steps: [u32; 2],
    mapping: Mapping,
    output_is_mapped: Flag,
}

#[derive(Clone, Copy)]
enum Input {
    Matrix(Map<3>),
    Image(Image),
}

#[derive(Clone, Copy)]
enum Second {
    Filter(Map<5>),
    Gradient(Map<3>),
}

/// The phases are those of the staged form. With `is_matrix`, the input has one pixel for each window.
pub(super) fn write(
    plan: &mut Plan<'_>,
    staged: &Staged,
    phases: &Phases,
    is_matrix: bool,
    tile: Tile,
    scratch: Scratch,
) -> Outcome {
    let (direction, form) = (staged.form.direction, phases.form);
    let live = Vec::from_iter(phases.all.iter().copied().filter(|phase| phase.taps() > 0));
    let unaddressable = || Declined::new("takes aligned channels last");
    let input = match is_matrix {
        true => maps::matrix(staged.planes(0, form.x)).map(Input::Matrix),
        false => maps::image(staged.planes(0, form.x), form.is_flat()).map(Input::Image),
    };
    let second = |phase: &Form| match direction {
        Direction::Forward => maps::filter(staged.planes(1, phase.w)).map(Second::Filter),
        Direction::BackwardData => {
            maps::filter(staged.planes(1, phase.w.swapped(OUTER, CHANNEL))).map(Second::Filter)
        }
        Direction::BackwardWeights => maps::matrix(staged.planes(1, phase.y)).map(Second::Gradient),
    };
    let windows = Windows::new(&form, &live)?;
    let input = input.ok_or_else(unaddressable)?;
    let seconds: Vec<_> =
        live.iter().map(second).collect::<Option<_>>().ok_or_else(unaddressable)?;

    let is_for_weights = direction == Direction::BackwardWeights;
    let loading = Loading {
        lines: f64::from(tile.rows + tile.columns),
        gathered_lines: 0.0,
        slowdown: 1.0,
        exposure: 0.0,
        traffic: form.traffic(),
    };
    let mut product = if is_for_weights {
        weights_product(&form, tile, LINE, loading)
    } else {
        phases.product(
            tile,
            |phase| phase.taps() * phase.channels().next_multiple_of(LINE),
            loading,
        )
    };
    product.loading.gathered_lines =
        gathered_lines(plan, &product, &form, !is_matrix && !is_for_weights);
    let (schedule, output) = (scratch.schedule(&mut product, plan.device)?, product.output);
    let plane_steps = [form.x.shape[OUTER], staged.form.w.count(&[OUTER, GROUP])].map(|n| n as u32);
    let filter = staged.form.w;
    let is_dense = filter.span() == filter.len() && filter.strides.iter().all(|&it| it >= 0);
    let is_fetched = !is_for_weights && is_dense && filter.bytes() <= plan.device.l2_cache / 8;
    let filter_bytes = if is_fetched { filter.bytes() } else { 0 };

    product.launch(plan, schedule, move || {
        let (lines, map) = (form.channels().div_ceil(LINE), output.map());
        let layout = InputLayout {
            filter_bytes: filter_bytes as u32,
            windows: form.y.counter(),
            phases: std::array::from_fn(|index| {
                let phase = &live[index.min(live.len() - 1)];
                let [x, y, z] = [X, Y, Z].map(|axis| phase.w.shape[axis]);
                let lines = Counter::new(if is_for_weights { [lines, x, y] } else { [x, y, z] });
                PhaseParams { lines, first_tap: windows.first_tap(phase) }
            }),
            sliding: windows.sliding(),
            channels: form.channels() as u32,
            filters: form.filters() as u32,
            lines_in_filter: (lines * form.taps()) as u32,
            plane_steps,
            mapping: match input {
                Input::Matrix(_) => Mapping::Matrix,
                Input::Image(Image::Flat(_)) => Mapping::Flat,
                Input::Image(Image::Volume(_)) => Mapping::Volume,
            },
            output_is_mapped: map.is_some().into(),
        };
        let rows = if is_for_weights { LINE_ELEMENTS } else { tile.rows };
        let filters = if direction == Direction::Forward { tile.columns } else { LINE_ELEMENTS };
        let params = move |running: &Running<'_>, grid, output| {
            let mut second = [TensorMap::default(); MOST_PHASES];
            for (map, tensor) in second.iter_mut().zip(&seconds) {
                *map = match tensor {
                    Second::Filter(map) => map.tiled(running, [LINE_ELEMENTS, 1, 1, 1, filters]),
                    Second::Gradient(map) => map.tiled(running, [LINE_ELEMENTS, LINE_ELEMENTS, 1]),
                }?;
            }
            let input = match input {
                Input::Matrix(map) => map.tiled(running, [LINE_ELEMENTS, rows, 1]),
                Input::Image(map) => windows.map(running, &map, rows),
            }?;
            Ok(Params {
                input,
                output_map: output_map(map, running)?,
                second,
                grid,
                output,
                filter: running.address(&filter),
                layout,
            })
        };
        (kernel(tile, direction), params)
    });
    Ok(())
}

/// The lines of a step that TMA is slow at: windows, and those that it must pad with zeros.
fn gathered_lines(
    plan: &Plan<'_>,
    Product { tile, extents, .. }: &Product,
    form: &Form,
    has_windows: bool,
) -> f64 {
    let (rows, columns) = (f64::from(tile.rows), f64::from(tile.columns));
    let absent =
        (rows - extents.rows as f64).max(0.0) + (columns - extents.columns as f64).max(0.0);
    let whole = if has_windows { rows.max(absent) } else { absent };
    let lines = form.channels().div_ceil(LINE) as f64;
    let (padded, share) = match form.direction {
        _ if form.channels().is_multiple_of(LINE) => return whole,
        // A weight gradient has a short line in most of its steps if it has one at all.
        Direction::BackwardWeights => {
            (plan.costs.product.padded_column * columns, lines.recip().max(0.5))
        }
        _ => (rows + columns, lines.recip()),
    };
    whole + share * (padded - whole).max(0.0)
}
