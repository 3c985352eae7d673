//! The implicit GEMM on MFMA, WMMA and `mma.sync`.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Properties};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::PACK_BYTES;
use wavelane_primitives::counting::{Counter, Point};
use wavelane_primitives::plan::{Outcome, Plan, Running};
use wavelane_primitives::product::{
    Copies, Loading, MOST_PHASES, MatrixUnit, OutputParams, Repacking, Tile, TileGrid, usual_result,
};

use super::product::{Phases, Scratch, offer_tiles, weights_product};
use super::{ELEMENTS, HALVES, require_ordinary, template};
use crate::Direction;
use crate::form::{Form, LARGEST_INDEX, Slide};
use crate::solvers::Offers;
use crate::tensor::{
    CHANNEL, CHANNELS_LAST_BY_GROUP, Channels, GROUP, OUTER, PIXELS, SPATIAL, Tensor, X, Y, Z,
};

static SOURCE: Source = embed!("implicit_matrix.hip");
/// A window has one bit for each tap along each axis.
const MOST_TAPS_ALONG_AXES: usize = 32;
/// In 16-bit elements.
const LONGEST_STEP: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Variant {
    Forward,
    TransposedFilter,
    Narrow,
    Weights,
}

fn kernel(tile: Tile, variant: Variant) -> Kernel {
    let name = match variant {
        Variant::Forward | Variant::TransposedFilter => "wl::ImplicitMatrix",
        Variant::Narrow => "wl::ImplicitMatrixNarrow",
        Variant::Weights => "wl::ImplicitMatrixWeights",
    };
    let kernel =
        tile.configure(template(&SOURCE, name).with_params::<Params>(), usual_result(tile.element));
    kernel.with_flag("filter_is_transposed", variant == Variant::TransposedFilter)
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::solvers) enum ImplicitMatrix {
    /// A step has channels of one tap.
    Wide,
    /// A step may have several taps, and a tile few filters.
    Narrow,
}

impl ImplicitMatrix {
    fn tiles(self, element: ElementType, target: &Architecture) -> Vec<Tile> {
        match self {
            Self::Wide => Tile::on_matrix_cores(element, target),
            Self::Narrow => {
                let unit = MatrixUnit::of(target, element).filter(|_| HALVES.contains(&element));
                unit.map_or(Vec::new(), |unit| unit.narrow_tiles(element))
            }
        }
    }
}

fn require_narrow(form: &Form) -> Outcome {
    let (summed, produced) = match form.direction {
        Direction::Forward => (form.channels(), form.filters()),
        Direction::BackwardData => (form.filters(), form.channels()),
        Direction::BackwardWeights => return Err(Declined::new("takes no weight gradient")),
    };
    let sides: usize = SPATIAL.map(|axis| form.w.shape[axis]).iter().sum();
    let suits_wide = summed.is_multiple_of(LONGEST_STEP)
        && produced > LONGEST_STEP / 2
        && sides <= MOST_TAPS_ALONG_AXES;
    Declined::unless(!suits_wide, "gains nothing on so many channels")
}

impl Solver<Form> for ImplicitMatrix {
    fn name(&self) -> &'static str {
        match self {
            Self::Wide => "implicit-gemm/matrix-cores",
            Self::Narrow => "implicit-gemm/narrow",
        }
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_ordinary(form, device)?;
        if *self == Self::Narrow {
            require_narrow(form)?;
        }
        let tiles = self.tiles(form.element(), &device.architecture);
        let lean = *tiles.last().ok_or(Declined::new("needs matrix instructions for this type"))?;
        let offers = offer_tiles(tiles.into_iter(), lean, device, |plan, tile, scratch| {
            let form = staged(plan, *form, *self)?;
            Phases::write(plan, &form, |plan, phases| write(plan, phases, *self, tile, scratch))
        });
        Ok(offers?.into_iter().map(Offer::architecture_specific).collect())
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let of_tile = |tile: Tile| {
            let variants: &[Variant] = match self {
                Self::Narrow => &[Variant::Narrow],
                _ if tile.element == ElementType::I8 => {
                    &[Variant::Forward, Variant::TransposedFilter]
                }
                Self::Wide => &[Variant::Forward, Variant::TransposedFilter, Variant::Weights],
            };
            variants.iter().map(move |&it| kernel(tile, it))
        };
        ELEMENTS.into_iter().flat_map(|it| self.tiles(it, target)).flat_map(of_tile).collect()
    }
}

/// Multiplies with the best tile. The form is pointwise, and is no data gradient.
pub(super) fn write_pointwise(plan: &mut Plan<'_>, form: &Form) -> Outcome {
    let solver = ImplicitMatrix::Wide;
    let phases = Phases::one(staged(plan, *form, solver)?);
    let tiles = Tile::on_matrix_cores(form.element(), &plan.device.architecture);
    Declined::unless(!tiles.is_empty(), "needs matrix instructions for this type")?;
    let part = |tile| plan.part(|plan| write(plan, &phases, solver, tile, Scratch::Free));
    let parts = tiles.into_iter().map(part).collect();
    plan.append_quickest(parts)
}

/// Whether packs can be loaded along an axis, with offsets that only rise. A copy's are padded.
fn is_loadable(tensor: &Tensor, axis: usize) -> bool {
    tensor.has_packs(&[axis], PACK_BYTES / tensor.element.size())
        && tensor.strides.iter().all(|&it| it >= 0)
}

/// The form over copies of the inputs that the loaders cannot address.
fn staged(plan: &mut Plan<'_>, mut form: Form, solver: ImplicitMatrix) -> Outcome<Form> {
    if form.direction != Direction::BackwardData && !is_loadable(&form.x, CHANNEL) {
        form = form.without_skipped_pixels();
    }
    let y_is_even =
        form.direction != Direction::BackwardWeights || form.y.merged_stride(&PIXELS).is_some();
    let image_order = [CHANNEL, GROUP, X, Y, Z, OUTER];
    let (w_is_loadable, filter_order) = match solver {
        ImplicitMatrix::Narrow if form.direction == Direction::BackwardData => {
            (is_loadable(&form.w, OUTER), [OUTER, X, Y, Z, CHANNEL, GROUP])
        }
        ImplicitMatrix::Narrow => (is_loadable(&form.w, CHANNEL), CHANNELS_LAST_BY_GROUP),
        ImplicitMatrix::Wide => {
            (is_loadable(&form.w, CHANNEL) || is_loadable(&form.w, OUTER), CHANNELS_LAST_BY_GROUP)
        }
    };
    let tensors = [
        (is_loadable(&form.x, CHANNEL), &mut form.x, image_order),
        (w_is_loadable, &mut form.w, filter_order),
        (is_loadable(&form.y, CHANNEL) && y_is_even, &mut form.y, image_order),
    ];
    let mut copies = Copies::new(Repacking::Same);
    for (is_loadable, tensor, order) in form.direction.arrange(tensors).0 {
        if !is_loadable {
            *tensor = copies.add(plan, *tensor, order, 1)?.first;
        }
        let bytes = tensor.span().saturating_mul(tensor.element.size());
        Declined::unless(bytes <= LARGEST_INDEX, "takes inputs of up to 2 GB")?;
    }
    copies.write(plan);
    Ok(form)
}

/// Mirrors `Phase` in implicit_matrix.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct PhaseParams {
    steps: Counter,
    origin: Point,
    filter_offset: i32,
    tap_strides: Point,
    taps: Point,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    grid: TileGrid,
    output: OutputParams,
    #[hip("input second")]
    inputs: [DevicePtr; 2],
    #[hip("")]
    layout: InputLayout,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct InputLayout {
    #[hip("shape strides step dilation")]
    points: [Point; 4],
    windows: Counter,
    phases: [PhaseParams; MOST_PHASES],
    #[hip("input_group_stride second_group_stride")]
    group_strides: [u32; 2],
    second_pitch: u32,
    channels: u32,
}

fn write(
    plan: &mut Plan<'_>,
    phases: &Phases,
    solver: ImplicitMatrix,
    tile: Tile,
    scratch: Scratch,
) -> Outcome {
    let (form, size) = (phases.form, tile.element.size());
    let (pack, step) = (PACK_BYTES / size, tile.depth as usize);
    let (variant, second, pitch) = match form.direction {
        Direction::BackwardWeights => {
            (Variant::Weights, form.y, form.y.merged_stride(&PIXELS).unwrap_or(0))
        }
        _ if solver == ImplicitMatrix::Narrow => (Variant::Narrow, form.w, form.w.strides[OUTER]),
        _ if form.w.strides[CHANNEL] == 1 && form.w.strides[OUTER] % pack as isize == 0 => {
            (Variant::Forward, form.w, form.w.strides[OUTER])
        }
        _ => (Variant::TransposedFilter, form.w, form.w.strides[CHANNEL]),
    };
    let gathered = if variant == Variant::Weights { tile.columns } else { tile.rows };
    let loading = Loading {
        lines: f64::from(tile.rows + tile.columns),
        gathered_lines: gathered.into(),
        slowdown: match variant {
            Variant::Weights => plan.costs.product.matrix_gathering_pixels,
            Variant::Narrow => plan.costs.product.matrix_gathering_taps,
            _ => plan.costs.product.matrix_gathering,
        },
        exposure: match variant {
            Variant::Weights => plan.costs.product.exposed_pixels,
            _ => plan.costs.product.exposed_gathering,
        },
        traffic: form.traffic(),
    };
    let mut product = if variant == Variant::Weights {
        weights_product(&form, tile, pack, loading)
    } else if variant == Variant::Narrow {
        phases.product(tile, |it| it.taps() * it.channels().next_multiple_of(pack), loading)
    } else {
        let taps: usize = SPATIAL
            .map(|axis| phases.all.iter().map(|it| it.w.shape[axis]).max().unwrap_or(0))
            .iter()
            .sum();
        Declined::unless(taps <= MOST_TAPS_ALONG_AXES, "takes filters whose sides add up to 32")?;
        phases.product(
            tile,
            |phase| phase.taps().saturating_mul(phase.channels().next_multiple_of(step)),
            loading,
        )
    };
    let (schedule, all) = (scratch.schedule(&mut product, plan.device)?, phases.all.clone());
    product.launch(plan, schedule, move || {
        let bytes = |elements: isize| (elements * size as isize) as u32;
        let of_slides = |form: &Form, of: fn(Slide) -> isize| {
            let [z, y, x] = form.slides.map(of);
            [x, y, z, 0].map(|value| value as u32)
        };
        let finest = match variant {
            Variant::Weights if form.taps() == 1 => form.channels(),
            Variant::Weights | Variant::Narrow => form.channels().next_multiple_of(pack),
            _ => form.channels().div_ceil(step),
        };
        let phase = |index: usize| {
            let phase @ Form { w, .. } = &all[index.min(all.len() - 1)];
            PhaseParams {
                steps: Counter::new([finest, w.shape[X], w.shape[Y]]),
                origin: of_slides(phase, |slide| slide.origin),
                filter_offset: (w.at.offset - form.w.at.offset) as i32,
                tap_strides: PIXELS.map(|axis| bytes(w.strides[axis])),
                taps: PIXELS.map(|axis| w.shape[axis] as u32),
            }
        };
        let layout = InputLayout {
            points: [
                PIXELS.map(|axis| form.x.shape[axis] as u32),
                PIXELS.map(|axis| bytes(form.x.strides[axis])),
                of_slides(&form, |slide| slide.step as isize),
                of_slides(&form, |slide| slide.dilation),
            ],
            windows: form.y.counter(),
            phases: std::array::from_fn(phase),
            group_strides: [form.x, second].map(|tensor| bytes(tensor.strides[GROUP])),
            second_pitch: bytes(pitch),
            channels: form.channels() as u32,
        };
        let params = move |running: &Running<'_>, grid, output| {
            Ok(Params {
                grid,
                output,
                inputs: [&form.x, &second].map(|it| running.address(it)),
                layout,
            })
        };
        (kernel(tile, variant), params)
    });
    Ok(())
}
