//! The launches of attention on Hopper's warpgroup products. hopper_heads.h is the GPU's side.

use wavelane_hal::{Access, DevicePtr, Geometry, TensorMap, TensorMapSource};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::Flag;
use wavelane_primitives::counting::Divisor;
use wavelane_primitives::product::hopper::{LINE_ELEMENTS, mapped_stride, require_hopper};

use super::gpu::{Kind, matrix_unit, widest};
use super::problem::{Backward, Call, Forward, Heads, Problem};
use crate::{Dnn, Result};

static FORWARD: Source = embed!("attention/", "hopper_forward.hip");
static BACKWARD: Source = embed!("attention/", "hopper_backward.hip");

const OWN_TOKENS: u32 = 128;
const THREADS: u32 = 384;
const SHARED_BYTES: u32 = 227 << 10;
/// With fewer, the other kernels fill their tiles with the heads that share their keys.
const FEWEST_QUERIES: u32 = 48;
/// With more, too few tiles to fill the GPU are worth splitting their keys.
const MOST_KEYS_UNSPLIT: u32 = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Pass {
    Forward,
    QueryGradient,
    KeyGradients,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tile {
    pass: Pass,
    slabs: u32,
}

impl Tile {
    pub fn all() -> impl Iterator<Item = Self> {
        let passes = [Pass::Forward, Pass::QueryGradient, Pass::KeyGradients].into_iter();
        passes.flat_map(|pass| [64, 128, 256].into_iter().filter_map(move |it| Self::new(pass, it)))
    }

    fn new(pass: Pass, head_size: u32) -> Option<Self> {
        let slabs = head_size.div_ceil(LINE_ELEMENTS).next_power_of_two();
        (pass == Pass::Forward || slabs <= 2).then_some(Self { pass, slabs })
    }

    /// The tokens of a step, and the stages for those and for own ones.
    fn stages(self) -> [u32; 3] {
        match (self.pass, self.slabs) {
            (Pass::Forward, 1) => [128, 8, 3],
            (Pass::Forward, 2) | (_, 1) => [128, 4, 2],
            (Pass::QueryGradient, _) => [128, 2, 1],
            _ => [64, 4, 1],
        }
    }

    pub fn kernel(self, template: impl Fn(&'static Source, &'static str) -> Kernel) -> Kernel {
        let [step, stages, own_stages] = self.stages();
        let kernel = match self.pass {
            Pass::Forward => {
                template(&FORWARD, "wl::hopper::AttentionHopper").with_params::<ForwardParams>()
            }
            pass => template(&BACKWARD, "wl::hopper::AttentionHopperGradient")
                .with_params::<BackwardParams>()
                .with_flag("of_keys", pass == Pass::KeyGradients),
        };
        kernel
            .with_int("slabs", self.slabs)
            .with_int("step", step)
            .with_int("stages", stages)
            .with_int("own_stages", own_stages)
            .with_int("shared_bytes", SHARED_BYTES)
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct HeadTiles {
    tasks_in_head: Divisor,
    tasks: u32,
    tiles: u32,
    is_folded: Flag,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct ForwardParams {
    #[hip("q k v")]
    maps: [TensorMap; 3],
    call: Forward,
    tiles: HeadTiles,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct BackwardParams {
    own: [TensorMap; 2],
    streamed: [TensorMap; 2],
    call: Backward,
    tiles: HeadTiles,
}

/// The heads of all members that are queries, or that are keys.
#[derive(Clone, Copy)]
struct Side {
    heads: usize,
    tokens: usize,
}

impl Side {
    fn both(p: &Problem) -> [Self; 2] {
        [(p.group.get(), p.queries), (1, p.keys)].map(|(group, tokens)| Self {
            heads: p.kv_heads as usize * group,
            tokens: tokens as usize,
        })
    }

    /// `None` unless TMA can address them.
    fn source(self, call: &Call<'_>, heads: Heads, size: u32) -> Option<TensorMapSource<4>> {
        let shape = [size as usize, self.tokens, self.heads, call.problem.batch as usize];
        let ([batch, head, token, _], mut strides) = (heads.strides, [1; 4]);
        for (axis, stride) in (1..).zip([token, head, batch]) {
            strides[axis] = mapped_stride(call.element, shape[axis], stride)?;
        }
        Some(TensorMapSource { address: heads.data, element: call.element, shape, strides })
    }

    /// Those of all members, and the tiles of each.
    fn heads_and_tiles(self, p: &Problem) -> (usize, usize) {
        (self.heads * p.batch as usize, self.tokens.div_ceil(OWN_TOKENS as usize))
    }

    fn tiles(self, dnn: &Dnn, p: &Problem) -> (HeadTiles, Geometry) {
        let units = dnn.stream().device().properties().compute_units as usize;
        let (heads, tiles) = self.heads_and_tiles(p);
        let is_folded = p.is_causal.get() && heads * tiles > units;
        let in_head = if is_folded { tiles.div_ceil(2) } else { tiles };
        let dealt = HeadTiles {
            tasks_in_head: Divisor::new(in_head),
            tasks: (heads * in_head) as u32,
            tiles: tiles as u32,
            is_folded: is_folded.into(),
        };
        let geometry = Geometry::strided((heads * in_head).min(units), THREADS);
        (dealt, geometry.with_shared_bytes(SHARED_BYTES).starting_early())
    }
}

/// The inputs of a call that these kernels take.
pub(super) struct Mapped {
    /// Those of q, k and v.
    sources: [TensorMapSource<4>; 3],
}

impl Mapped {
    /// `others` are the call's other heads.
    pub fn new(dnn: &Dnn, call: &Call<'_>, others: &[Heads]) -> Option<Self> {
        let (p, device) = (&call.problem, dnn.stream().device().properties());
        let [queries, keys] = Side::both(p);
        // TMA would read the keys past a length.
        let suits = require_hopper(device).is_ok()
            && dnn.policy().allows_solver("hopper")
            && matrix_unit(dnn, call, others).is_some()
            && !p.mask.exists()
            && [p.query_lengths, p.key_lengths, p.pages].iter().all(|&it| it == DevicePtr::NULL)
            && p.queries >= FEWEST_QUERIES
            && p.keys > 0
            && p.batch > 0
            && p.sequences() * (p.keys as usize) < Divisor::LIMIT;
        let (heads, tiles) = queries.heads_and_tiles(p);
        let is_sparse = || 3 * heads * tiles < device.compute_units as usize;
        if !suits || (p.keys.min(p.window) > MOST_KEYS_UNSPLIT && is_sparse()) {
            return None;
        }
        let sources = [
            queries.source(call, p.q, p.head_size)?,
            keys.source(call, p.k, p.head_size)?,
            keys.source(call, p.v, p.value_size)?,
        ];
        Some(Self { sources })
    }

    /// # Safety
    /// `params` was made from the call, as these were.
    pub unsafe fn forward(&self, dnn: &Dnn, call: &Call<'_>, params: Forward) -> Result<()> {
        let (p, [q, k, v]) = (&call.problem, &self.sources);
        let slabs = widest(p).div_ceil(LINE_ELEMENTS).next_power_of_two();
        let (tile, (tiles, geometry)) =
            (Tile { pass: Pass::Forward, slabs }, Side::both(p)[0].tiles(dnn, p));
        let step = tile.stages()[0];
        let maps = [map(dnn, q, OWN_TOKENS)?, map(dnn, k, step)?, map(dnn, v, step)?];
        let params = ForwardParams { maps, call: params, tiles };
        // SAFETY: the caller's promise.
        unsafe { dnn.launch_attention((call, None), Kind::Hopper(tile), geometry, &params) }
    }
}

/// The same for a backward pass.
pub(super) struct MappedGradients {
    /// The two heads of a query, and of a key.
    sources: [[TensorMapSource<4>; 2]; 2],
    tiles: [Tile; 2],
}

impl MappedGradients {
    pub fn new(dnn: &Dnn, call: &Call<'_>, params: &Backward) -> Option<Self> {
        let (p, others) = (&call.problem, [params.d_o, params.dq, params.dk, params.dv]);
        let [q, k, v] = Mapped::new(dnn, call, &others)?.sources;
        let d_o = Side::both(p)[0].source(call, params.d_o, p.value_size)?;
        let tile = |pass| Tile::new(pass, widest(p));
        Some(Self {
            sources: [[q, d_o], [k, v]],
            tiles: [tile(Pass::QueryGradient)?, tile(Pass::KeyGradients)?],
        })
    }

    /// # Safety
    /// `params` was made from the call, as these were, and the scratch has its totals.
    pub unsafe fn run(
        &self,
        dnn: &Dnn,
        (call, scratch): (&Call<'_>, Option<Access<'_>>),
        params: Backward,
    ) -> Result<()> {
        let maps = |side: usize, tokens| -> Result<_> {
            let [first, second] = &self.sources[side];
            Ok([map(dnn, first, tokens)?, map(dnn, second, tokens)?])
        };
        self.tiles.into_iter().enumerate().try_for_each(|(side, tile)| {
            let (tiles, geometry) = Side::both(&call.problem)[side].tiles(dnn, &call.problem);
            let (own, streamed) = (maps(side, OWN_TOKENS)?, maps(1 - side, tile.stages()[0])?);
            let params = BackwardParams { own, streamed, call: params, tiles };
            // SAFETY: the caller's promise.
            unsafe { dnn.launch_attention((call, scratch), Kind::Hopper(tile), geometry, &params) }
        })
    }
}

fn map(dnn: &Dnn, source: &TensorMapSource<4>, tokens: u32) -> Result<TensorMap> {
    Ok(TensorMap::tiled(dnn.stream().device(), source, [LINE_ELEMENTS, tokens, 1, 1])?)
}
