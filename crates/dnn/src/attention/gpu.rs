//! Chooses attention's kernels and tiles, and how many ways the keys are split.

use smallvec::SmallVec;
use wavelane_hal::{Access, Architecture, DevicePtr, ElementType, Geometry};
use wavelane_kcache::{Kernel, Source, embed};
use wavelane_primitives::product::MatrixUnit;
use wavelane_primitives::{HEADERS, PACK_BYTES};

use super::hopper::{self, Mapped, MappedGradients};
use super::problem::{Backward, Call, Forward, Heads, Problem};
use crate::{Dnn, Result};

static OWN_HEADERS: &[Source] = &[
    embed!("attention/", "attention.h"),
    embed!("attention/", "by_wave.h"),
    embed!("attention/", "head_tiles.h"),
    embed!("attention/", "hopper_heads.h"),
];
static PORTABLE: Source = embed!("attention/", "portable.hip");
static FORWARD: Source = embed!("attention/", "forward.hip");
static BACKWARD: Source = embed!("attention/", "backward.hip");

/// These mirror head_tiles.h and portable.hip.
const SLAB_COLUMNS: u32 = 64;
const WAVES: u32 = 4;
const PORTABLE_THREADS: u32 = 256;
const MOST_SPLITS: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct AttentionKernel {
    element: ElementType,
    kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Portable,
    Merge,
    Totals,
    PortableGradient,
    Tiled(Tile),
    Hopper(hopper::Tile),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    ManyRows,
    FewRows,
    QueryGradient,
    KeyGradients,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tile {
    unit: MatrixUnit,
    is_backward: bool,
    of_keys: bool,
    slabs: u32,
    /// A wave's own tokens, in sixteens.
    down: u32,
    /// The tokens that pass in one step.
    step: u32,
    holds_queries: bool,
    blocks_per_unit: u32,
}

impl Tile {
    /// All fit the 64 KiB of AMD's blocks and the 99 KiB of NVIDIA's smallest.
    fn new(unit: MatrixUnit, role: Role, head_size: u32) -> Option<Self> {
        use Role::*;
        let slabs = head_size.div_ceil(SLAB_COLUMNS).next_power_of_two();
        let is_rdna = matches!(unit, MatrixUnit::Rdna3 | MatrixUnit::Rdna4);
        let (down, step, holds_queries, blocks_per_unit) = match (role, slabs) {
            (QueryGradient | KeyGradients, 4) => return None,
            (QueryGradient | KeyGradients, _) if unit.is_amd() => (1, 32, false, 1),
            (QueryGradient, 1) => (2, 64, false, 2),
            (QueryGradient, _) | (KeyGradients, 1) => (2, 32, false, 2),
            (KeyGradients, _) => (1, 64, false, 2),
            (_, 4) => (1, 32, false, if unit.is_amd() { 1 } else { 2 }),
            (ManyRows, 1) if !is_rdna => (2, 64, true, 2),
            (ManyRows, _) if !is_rdna => (2, 64, unit.is_amd(), 2),
            (_, 2) if unit == MatrixUnit::Rdna3 => (1, 32, true, 3),
            _ => (1, 64, true, if slabs == 1 { 4 } else { 3 }),
        };
        let (is_backward, of_keys) =
            (matches!(role, QueryGradient | KeyGradients), role == KeyGradients);
        Some(Self { unit, is_backward, of_keys, slabs, down, step, holds_queries, blocks_per_unit })
    }

    fn tokens(self) -> u32 {
        WAVES * 16 * self.down
    }

    fn shared_bytes(self) -> u32 {
        let (own, streamed) = (self.tokens(), 2 * self.step);
        let heads = match self {
            Self { is_backward: true, .. } => 2 * (own + streamed),
            Self { holds_queries: true, .. } => own.max(streamed),
            _ => own + streamed,
        };
        heads * self.slabs * SLAB_COLUMNS * 2
    }

    /// The launch, unless it has more blocks than a grid can.
    fn geometry(self, blocks: usize) -> Option<Geometry> {
        let geometry = Geometry::strided(blocks, WAVES * self.unit.wave_size());
        let geometry = geometry.with_shared_bytes(self.shared_bytes());
        (geometry.grid[0] as usize == blocks).then_some(geometry)
    }
}

impl From<AttentionKernel> for Kernel {
    fn from(AttentionKernel { element, kind }: AttentionKernel) -> Self {
        let template = |source, name| {
            Self::template(source, name)
                .with_headers(HEADERS)
                .with_headers(OWN_HEADERS)
                .with_type("Element", element)
        };
        let tile = match kind {
            Kind::Portable => {
                return template(&PORTABLE, "wl::AttentionPortable").with_params::<Forward>();
            }
            Kind::Merge => {
                return template(&PORTABLE, "wl::AttentionMerge").with_params::<Forward>();
            }
            Kind::Totals => {
                return template(&PORTABLE, "wl::AttentionTotals").with_params::<Backward>();
            }
            Kind::PortableGradient => {
                return template(&PORTABLE, "wl::AttentionPortableGradient")
                    .with_params::<Backward>();
            }
            Kind::Hopper(tile) => return tile.kernel(template),
            Kind::Tiled(tile) => tile,
        };
        let kernel = match tile.is_backward {
            true => template(&BACKWARD, "wl::AttentionMatrixGradient")
                .with_params::<Backward>()
                .with_flag("of_keys", tile.of_keys),
            false => template(&FORWARD, "wl::AttentionMatrix")
                .with_params::<Forward>()
                .with_flag("holds_queries", tile.holds_queries),
        };
        tile.unit
            .configure(kernel)
            .with_int("slabs", tile.slabs)
            .with_int("down", tile.down)
            .with_int("step", tile.step)
            .with_int("shared_bytes", tile.shared_bytes())
            .with_int("blocks_per_unit", tile.blocks_per_unit)
    }
}

pub(super) fn kernels(target: &Architecture) -> impl Iterator<Item = Kernel> {
    [ElementType::F16, ElementType::Bf16, ElementType::F32].into_iter().flat_map(|element| {
        let mut kinds = vec![Kind::Portable, Kind::Merge, Kind::Totals, Kind::PortableGradient];
        let unit = MatrixUnit::of(target, element).filter(|_| element.size() == 2);
        for role in [Role::ManyRows, Role::FewRows, Role::QueryGradient, Role::KeyGradients] {
            for tile in [64, 128, 256].into_iter().filter_map(|size| Tile::new(unit?, role, size)) {
                kinds.extend(Some(Kind::Tiled(tile)).filter(|kind| !kinds.contains(kind)));
            }
        }
        kinds.extend(
            hopper::Tile::all().filter(|_| unit.is_some() && target.is_hopper()).map(Kind::Hopper),
        );
        kinds.into_iter().map(move |kind| AttentionKernel { element, kind }.into())
    })
}

/// The matrix cores, if the inputs and these others have their heads in whole, aligned chunks.
pub(super) fn matrix_unit(dnn: &Dnn, call: &Call<'_>, others: &[Heads]) -> Option<MatrixUnit> {
    let (p, chunk) = (&call.problem, PACK_BYTES / 2);
    let is_chunked = |&Heads { data, strides: [outer @ .., column] }: &Heads| {
        column == 1
            && data.is_aligned_to(PACK_BYTES)
            && outer.iter().all(|stride| stride % chunk as isize == 0)
    };
    // The largest score is found before it is scaled.
    let suits = call.element.size() == 2
        && p.scale.is_normal()
        && p.scale > 0.0
        && [p.head_size, p.value_size].iter().all(|size| size.is_multiple_of(chunk as u32))
        && [p.q, p.k, p.v].iter().chain(others).all(is_chunked);
    dnn.matrix_unit(call.element).filter(|_| suits)
}

impl Dnn {
    /// # Safety
    /// The parameters are the kernel's, and were made from the call.
    pub(super) unsafe fn launch_attention(
        &self,
        (call, scratch): (&Call<'_>, Option<Access<'_>>),
        kind: Kind,
        geometry: Geometry,
        params: &impl Copy,
    ) -> Result<()> {
        let kernel = (&*self.attentions, AttentionKernel { element: call.element, kind });
        let accesses = SmallVec::<[_; 17]>::from_iter(call.accesses.iter().copied().chain(scratch));
        // SAFETY: the caller's promise.
        Ok(unsafe { self.context.launch(kernel, geometry, params, &accesses) }?)
    }

    fn waves_for(&self, tasks: usize) -> Geometry {
        let in_block = PORTABLE_THREADS / self.stream().device().properties().wave_size;
        Geometry::strided(tasks.div_ceil(in_block as usize), PORTABLE_THREADS).starting_early()
    }
}

pub(super) fn widest(p: &Problem) -> u32 {
    p.head_size.max(p.value_size)
}

/// # Safety
/// `params` was made from the call, which has rows.
pub(super) unsafe fn forward(dnn: &Dnn, call: &Call<'_>, mut params: Forward) -> Result<()> {
    if let Some(mapped) = Mapped::new(dnn, call, &[params.o]) {
        // SAFETY: the caller's promise.
        return unsafe { mapped.forward(dnn, call, params) };
    }
    let (p, device) = (call.problem, dnn.stream().device().properties());
    let units = device.compute_units as usize;
    let blocks_of = |tile: Tile| p.sequences() * p.rows().div_ceil(tile.tokens() as usize);
    let tile = matrix_unit(dnn, call, &[params.o]).and_then(|unit| {
        let [many, few] =
            [Role::ManyRows, Role::FewRows].map(|role| Tile::new(unit, role, widest(&p)));
        many.filter(|&tile| p.rows() > 64 && blocks_of(tile) >= 2 * units).or(few)
    });
    let tile = tile.filter(|&tile| tile.geometry(blocks_of(tile)).is_some());

    // The keys are split until the GPU is full. With many rows, merging costs as much as a few steps.
    let (tasks, resident, least_keys) = match tile {
        Some(tile) => (
            blocks_of(tile),
            units * tile.blocks_per_unit as usize,
            (tile.step as usize).max(8 * p.rows().min(64)),
        ),
        None => (p.all_rows(), units * 16, 16),
    };
    let split_bytes = p.all_rows() * (p.value_size as usize + 1) * size_of::<f32>();
    let affordable =
        dnn.workspace().limit().map_or(MOST_SPLITS, |limit| (limit / split_bytes).min(MOST_SPLITS));
    let splits =
        (resident / tasks).min(p.keys.min(p.window) as usize / least_keys).min(affordable).max(1);
    (params.splits, params.tiles) = (splits as u32, (tasks / p.sequences()) as u32);
    let (kind, geometry) = match tile.and_then(|tile| Some((tile, tile.geometry(tasks * splits)?)))
    {
        Some((tile, geometry)) => (Kind::Tiled(tile), geometry),
        None => (Kind::Portable, dnn.waves_for(p.all_rows() * splits)),
    };
    dnn.context.with_scratch(if splits > 1 { splits * split_bytes } else { 0 }, |scratch| {
        let Some(scratch) = scratch.map(|scratch| scratch.access()) else {
            // SAFETY: the caller's promise.
            return unsafe { dnn.launch_attention((call, None), kind, geometry, &params) };
        };
        let output_bytes = splits * p.all_rows() * p.value_size as usize * size_of::<f32>();
        (params.split_outputs, params.split_log_sums) =
            (scratch.address(), scratch.address().byte_offset(output_bytes as isize));
        let merging =
            dnn.waves_for(p.all_rows() * p.value_size.div_ceil(device.wave_size) as usize);
        // SAFETY: the caller's promise, and the scratch has each split of each row.
        unsafe {
            dnn.launch_attention((call, Some(scratch)), kind, geometry, &params)?;
            dnn.launch_attention((call, Some(scratch)), Kind::Merge, merging, &params)
        }
    })
}

/// # Safety
/// `params` was made from the call.
pub(super) unsafe fn backward(dnn: &Dnn, call: &Call<'_>, mut params: Backward) -> Result<()> {
    let p = call.problem;
    let unit = matrix_unit(dnn, call, &[params.d_o, params.dq, params.dk, params.dv]);
    let tiled = [(Role::QueryGradient, p.rows()), (Role::KeyGradients, p.keys as usize)].map(
        |(role, tokens)| {
            let tile = Tile::new(unit?, role, widest(&p))?;
            let tiles = tokens.div_ceil(tile.tokens() as usize);
            Some((Kind::Tiled(tile), tile.geometry(tiles * p.sequences())?, tiles))
        },
    );
    dnn.context.with_scratch(p.all_rows() * 2 * size_of::<f32>(), |scratch| {
        let scratch = scratch.map(|scratch| scratch.access());
        params.totals = scratch.map_or(DevicePtr::NULL, |scratch| scratch.address());
        // SAFETY: the caller's promise, and the scratch has each row's totals.
        unsafe {
            dnn.launch_attention(
                (call, scratch),
                Kind::Totals,
                dnn.waves_for(p.all_rows()),
                &params,
            )?;
            if let Some(mapped) = MappedGradients::new(dnn, call, &params) {
                return mapped.run(dnn, (call, scratch), params);
            }
            if tiled.contains(&None) {
                let geometry = dnn.waves_for(p.all_rows() + p.sequences() * p.keys as usize);
                return dnn.launch_attention(
                    (call, scratch),
                    Kind::PortableGradient,
                    geometry,
                    &params,
                );
            }
            tiled.into_iter().flatten().try_for_each(|(kind, geometry, tiles)| {
                dnn.launch_attention((call, scratch), kind, geometry, &Backward { tiles, ..params })
            })
        }
    })
}
