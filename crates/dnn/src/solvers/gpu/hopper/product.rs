//! One launch of implicit_hopper.hip: a convolution, one phase of a data gradient, or all of them.

use smallvec::SmallVec;
use wavelane_hal::{ElementType, TensorMap};
use wavelane_kcache::select::Declined;
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::tiling::{
    Divisor, Extents, HopperTile, LINE_ELEMENTS, TileGrid, mappable_strides,
};

use super::cost::{Launch, Writing, fusion_seconds};
use super::maps::{Map, Windows};
use super::output::{HopperOutput, Lattice, MOST_PHASES};
use super::staging::Staged;
use super::{LINE, PACK, kernel, tiles};
use crate::Direction;
use crate::form::{Ending, Form};
use crate::recipe::{Outcome, Recipe, Running};
use crate::solvers::gpu::counting::Counter;
use crate::solvers::gpu::product::{Arrangement, Output, Scratch, Split, Splitting};
use crate::tensor::{CHANNEL, GROUP, OUTER, PIXELS, Tensor, X, Y, Z};

/// Most products have one, and room for more makes them slow to move.
type Phases<T> = SmallVec<[T; 1]>;

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct PhasedGrid {
    #[hip("")]
    tiles: TileGrid,
    tiles_in_phase: usize,
    depths: [u32; MOST_PHASES],
}

/// Mirrors `Phase`.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct PhaseParams {
    lines: Counter,
    first_tap: [i32; 2],
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    input: TensorMap,
    output_map: TensorMap,
    second: [TensorMap; MOST_PHASES],
    grid: PhasedGrid,
    output: HopperOutput,
    windows: Counter,
    phases: [PhaseParams; MOST_PHASES],
    /// The first corner, the step and the dilation.
    #[hip("first_corner step dilation")]
    sliding: [[i32; 2]; 3],
    channels: u32,
    filters: u32,
    lines_in_filter: u32,
    #[hip("input_plane second_plane")]
    plane_steps: [u32; 2],
    is_matrix: u32,
    output_is_mapped: u32,
}

#[derive(Clone, Copy)]
enum Input {
    Matrix(Map<3>),
    Image(Map<4>),
}

#[derive(Clone, Copy)]
enum Second {
    Filter(Map<4>),
    Gradient(Map<3>),
}

#[derive(Clone)]
pub(super) struct ImplicitProduct {
    /// That of the form that these may be phases of.
    direction: Direction,
    element: ElementType,
    /// The deepest phase, with the windows of the largest.
    form: Form,
    phases: Phases<(Form, Second)>,
    /// Those of the phases, and then those that meet no tap.
    lattices: Phases<Tensor>,
    input: Input,
    plane_steps: [u32; 2],
    windows: Windows,
    arrangement: Arrangement,
    extents: Extents,
    /// The result's strides, if TMA can store it.
    output_strides: Option<[usize; 3]>,
}

impl ImplicitProduct {
    /// `phase` is one of those of the staged form.
    pub fn new(staged: &Staged, &phase: &Form, is_matrix: bool) -> Outcome<Self> {
        Self::of_phases(staged, phase, &[phase], Phases::new(), is_matrix)
    }

    /// All the phases of a data gradient, if it has a few and its channels are last.
    pub fn merged(staged: &Staged) -> Outcome<Self> {
        let whole = &staged.form;
        let count = whole.slides.iter().fold(1usize, |all, slide| all.saturating_mul(slide.step));
        let is_suitable = whole.direction == Direction::BackwardData
            && (2..=MOST_PHASES).contains(&count)
            && whole.is_flat()
            && whole.x.has_packs(&[CHANNEL], PACK);
        Declined::unless(is_suitable, "has no phases to merge")?;
        let (mut phases, all) = (whole.phases()?, whole.lattices());
        phases.retain(|phase| phase.taps() > 0);
        phases.sort_by_key(|phase| std::cmp::Reverse(phase.taps()));
        let deepest = *phases.first().ok_or(Declined::new("has nothing to multiply"))?;
        deepest.require_short_sums()?;
        let live = phases.iter().map(|phase| phase.y);
        let blank = all.iter().copied().filter(|y| live.clone().all(|other| other != *y));
        let lattices = live.clone().chain(blank).collect();
        Self::of_phases(staged, Form { y: all[0], ..deepest }, &phases, lattices, false)
    }

    fn of_phases(
        staged: &Staged,
        form: Form,
        phases: &[Form],
        lattices: Phases<Tensor>,
        is_matrix: bool,
    ) -> Outcome<Self> {
        let Staged { form: Form { direction, .. }, element, plane_strides } = *staged;
        let [of_input, of_second] = [0, 1].map(|i| plane_strides.map(|strides| strides[i]));
        let unaddressable = || Declined::new("takes aligned channels last");
        let input = match is_matrix {
            true => Map::matrix(form.x).map(|map| Input::Matrix(map.in_planes(of_input))),
            false => Map::image(form.x).map(|map| Input::Image(map.in_planes(of_input))),
        };
        let with_second = |&phase: &Form| {
            let filter = |w| Map::filter(w).map(|map| Second::Filter(map.in_planes(of_second)));
            let second = match direction {
                Direction::Forward => filter(phase.w),
                Direction::BackwardData => filter(phase.w.swapped(OUTER, CHANNEL)),
                Direction::BackwardWeights => {
                    Map::matrix(phase.y).map(|map| Second::Gradient(map.in_planes(of_second)))
                }
            };
            second.map(|second| (phase, second)).ok_or_else(unaddressable)
        };
        let windows = Windows::new(&form, phases)?;
        let (input, phases) = (
            input.ok_or_else(unaddressable)?,
            phases.iter().map(with_second).collect::<Outcome<_>>()?,
        );
        let plane_steps =
            [form.x.shape[OUTER], staged.form.w.count(&[OUTER, GROUP])].map(|n| n as u32);

        let (batch, result) = (form.groups(), form.result());
        let (arrangement, extents, row_stride) = if direction == Direction::BackwardWeights {
            let columns = if form.taps() == 1 { form.channels() } else { filter_length(&form) };
            let extents = Extents { batch, rows: form.filters(), columns, depth: form.windows() };
            (Arrangement::TapsInColumns(LINE), extents, Some(result.strides[OUTER]))
        } else {
            let (rows, columns) = (form.windows(), form.filters());
            let extents = Extents { batch, rows, columns, depth: filter_length(&form) };
            (Arrangement::Pixels, extents, result.merged_stride(&PIXELS))
        };
        let is_storable = result.is_aligned_to(16)
            && plane_strides.is_none()
            && lattices.is_empty()
            && Output::is_direct(&form, element, arrangement);
        let output_strides = row_stride.filter(|_| is_storable).and_then(|row_stride| {
            let strides = [result.strides[CHANNEL], row_stride, result.strides[GROUP]];
            mappable_strides(ElementType::F16, [extents.columns, extents.rows, batch], strides)
        });
        Ok(Self {
            direction,
            element,
            form,
            phases,
            lattices,
            input,
            plane_steps,
            windows,
            arrangement,
            extents,
            output_strides,
        })
    }

    fn has_packs(&self) -> bool {
        self.form.result().has_packs(&[CHANNEL], PACK)
    }

    /// Merged phases are never split.
    pub fn split(&self, recipe: &Recipe<'_>, tile: &HopperTile, scratch: Scratch) -> Split {
        let (whole, is_merged) = (self.extents, !self.lattices.is_empty());
        let (tiles, slots) = (tile.grid(whole).tiles(), recipe.device.compute_units as usize);
        let lines = self.form.channels().div_ceil(LINE);
        // A weight gradient has a short line in most of its steps if it has one at all.
        let padded_steps = match (self.direction, self.form.channels().is_multiple_of(LINE)) {
            (_, true) => 0.0,
            (Direction::BackwardWeights, _) if lines > 1 => 0.5,
            _ => 1.0 / lines as f64,
        };
        let blanks = self.lattices.len().saturating_sub(self.phases.len());
        let others = self.lattices.len().saturating_sub(1) * self.form.y.bytes();
        let scratch = if is_merged { Scratch::Lean } else { scratch };
        let fewest = self.form.fewest_accumulators();
        Splitting { whole, step: LINE, tiles, slots, fewest, scratch }.best(
            recipe,
            |extents, is_shared| {
                let writing = match self.output_strides {
                    _ if is_shared
                        || !Output::is_direct(&self.form, self.element, self.arrangement) =>
                    {
                        Writing::Partial
                    }
                    Some(_) => Writing::Mapped,
                    None if self.has_packs() => Writing::Packs(1 + blanks),
                    None => Writing::Scattered,
                };
                let depths: Phases<_> = match is_merged {
                    true => self.phases.iter().map(|(phase, _)| filter_length(phase)).collect(),
                    false => [extents.depth].into_iter().collect(),
                };
                let launch = Launch {
                    tile,
                    extents,
                    depths: &depths,
                    padded_steps,
                    writing,
                    is_split: self.element == ElementType::F32,
                    is_for_weights: self.direction == Direction::BackwardWeights,
                    has_windows: matches!(self.input, Input::Image(_)),
                    traffic: self.form.traffic() + others,
                };
                launch.seconds(recipe)
            },
        )
    }

    pub fn write(
        &self,
        recipe: &mut Recipe<'_>,
        tile: &'static HopperTile,
        split: Split,
    ) -> Outcome {
        let output =
            Output::written_as(self.element, recipe, &self.form, self.arrangement, &split)?;
        let device = recipe.device;
        if self.form.ending == Ending::Fused && output.partials.is_none() {
            // Other solvers are taken to pay what the best tile does.
            let seconds = |tile| fusion_seconds(device, tile, self.extents);
            let least = tiles(self.element, self.direction).map(seconds).fold(f64::MAX, f64::min);
            recipe.surcharge(seconds(tile) - least);
        }
        recipe.launch(split.seconds, || {
            let extents =
                Extents { batch: split.extents.batch * self.phases.len(), ..split.extents };
            let (this, grid) = (self.clone(), split.grid(tile.grid(extents)));
            let params = move |running: &Running<'_>| this.params(running, tile, grid, &output);
            (kernel(self.element, tile, self.direction), tile.geometry(extents, device), params)
        });
        output.reduce(recipe)
    }

    fn params(
        &self,
        running: &Running<'_>,
        tile: &HopperTile,
        grid: TileGrid,
        output: &Output,
    ) -> wavelane_kcache::Result<Params> {
        let Self { direction, element, form, phases, lattices, windows, extents, .. } = self;
        let rows = if *direction == Direction::BackwardWeights { LINE_ELEMENTS } else { tile.rows };
        let filters = if *direction == Direction::Forward { tile.columns } else { LINE_ELEMENTS };
        let mut second = [TensorMap::default(); MOST_PHASES];
        for (map, (_, tensor)) in second.iter_mut().zip(phases) {
            *map = match tensor {
                Second::Filter(map) => map.tiled(running, [LINE_ELEMENTS, 1, 1, filters]),
                Second::Gradient(map) => map.tiled(running, [LINE_ELEMENTS, LINE_ELEMENTS, 1]),
            }?;
        }
        let phase = |index: usize| &phases[index.min(phases.len() - 1)].0;
        let lattice = |index: usize| match lattices.get(index) {
            Some(y) => Lattice {
                offset: (y.offset - form.y.offset) / y.element.size() as isize,
                extents: [X, Y].map(|axis| y.shape[axis] as u32),
            },
            None => Lattice::WHOLE,
        };
        let strides = self.output_strides.filter(|_| output.partials.is_none());
        let (mut output_params, result) = (output.params(running), running.address(&output.result));
        output_params.is_mapped = strides.is_some().into();
        let lines = form.channels().div_ceil(LINE);
        Ok(Params {
            input: match self.input {
                Input::Matrix(map) => map.tiled(running, [LINE_ELEMENTS, rows, 1]),
                Input::Image(map) => map.im2col(running, windows, rows),
            }?,
            output_map: HopperTile::output_map(
                running.device(),
                *element,
                result,
                *extents,
                strides,
            )?,
            second,
            grid: PhasedGrid {
                tiles: grid,
                tiles_in_phase: if phases.len() > 1 { grid.tiles() / phases.len() } else { 0 },
                depths: std::array::from_fn(|index| filter_length(phase(index)) as u32),
            },
            output: HopperOutput {
                product: output_params,
                lattices: std::array::from_fn(lattice),
                row_stride: strides.map_or(0, |strides| strides[1]),
                groups: Divisor::new(form.groups()),
                first_blank: phases.len() as u32,
                all_phases: phases.len().max(lattices.len()) as u32,
                has_packs: self.has_packs().into(),
            },
            windows: Counter::of(&form.y),
            phases: std::array::from_fn(phase).map(|phase| PhaseParams {
                lines: Counter::new([lines, phase.w.shape[X], phase.w.count(&[Y, Z])]),
                first_tap: windows.first_tap(phase),
            }),
            sliding: windows.sliding(),
            channels: form.channels() as u32,
            filters: form.filters() as u32,
            lines_in_filter: (lines * form.taps()) as u32,
            plane_steps: self.plane_steps,
            is_matrix: matches!(self.input, Input::Matrix(_)).into(),
            output_is_mapped: output_params.is_mapped,
        })
    }
}

/// With each tap's channels padded to whole lines.
fn filter_length(form: &Form) -> usize {
    form.taps() * form.channels().next_multiple_of(LINE)
}
