//! The host's side of halo.h: how windows are cut into tiles, and what a tile stages.

use wavelane_hal::{DevicePtr, Geometry};
use wavelane_kcache::select::Declined;
use wavelane_kcache::select::cost::cycles_to_seconds;
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::counting::Counter;
use wavelane_primitives::counting::Divisor;
use wavelane_primitives::plan::{Outcome, Plan, Running};

use super::{even_part, planes};
use crate::form::{Form, Slide};
use crate::tensor::{CHANNEL, Channels, GROUP, OUTER, Tensor, X, Y, Z};

pub(super) const THREADS: usize = 256;
/// Channels are staged in fours, or copied in eights.
pub(super) const QUAD: usize = 4;
pub(super) const QUAD_BYTES: usize = 8;
const PIECE: usize = 8;
/// As many as the registers of most of the kernels allow.
pub(super) const MOST_BLOCKS_PER_UNIT: usize = 2;
/// What the driver keeps of a block's shared memory, and the zeros after the buffers.
const RESERVED_BYTES: usize = 1024;
const ZEROS_BYTES: usize = 16;

/// A compute unit's cycles for one thread's instruction.
pub(super) const INSTRUCTION_CYCLES: f64 = 1.0 / 90.0;
/// For a load from memory, on which something waits.
pub(super) const LOAD_CYCLES: f64 = 1300.0;

/// Mirrors `Image` in halo.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Image {
    data: DevicePtr,
    #[hip("width height depth channels groups")]
    shape: [u32; 5],
    #[hip("pixel_stride row_stride layer_stride image_stride channel_stride group_stride")]
    strides: [u32; 6],
    has_packs: u32,
}

impl Image {
    pub fn new(running: &Running<'_>, tensor: &Tensor, has_packs: bool) -> Self {
        Self {
            data: running.address(tensor),
            shape: [X, Y, Z, CHANNEL, GROUP].map(|axis| tensor.shape[axis] as u32),
            strides: [X, Y, Z, OUTER, CHANNEL, GROUP].map(|axis| tensor.strides[axis] as u32),
            has_packs: has_packs.into(),
        }
    }
}

/// The windows of a tile.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub rows: usize,
    pub columns: usize,
}

impl Tile {
    /// Some that share out an image evenly, with about `most` windows and with rows in multiples.
    pub fn candidates(y: &Tensor, most: usize, multiple: usize) -> impl Iterator<Item = Self> {
        let [height, width] = [y.shape[Y].div_ceil(multiple), y.shape[X]];
        let widths = [8, 16, 32, 64, 256].into_iter();
        widths.take_while(move |&widest| widest == 8 || widest < 4 * width).map(move |widest| {
            let columns = even_part(width, widest.min(most / multiple));
            Self { rows: even_part(height, most / multiple / columns) * multiple, columns }
        })
    }

    pub fn windows(&self) -> usize {
        self.rows * self.columns
    }

    fn counts(&self, y: &Tensor) -> [usize; 4] {
        let [across, down] = [y.shape[X].div_ceil(self.columns), y.shape[Y].div_ceil(self.rows)];
        [across, down, y.shape[Z], y.shape[OUTER]]
    }
}

/// The part of an image that a tile reaches, for some channels of some groups.
#[derive(Clone, Copy)]
pub(super) struct Region {
    image: Tensor,
    /// Across, down and deeper.
    slides: [Slide; 3],
    /// Of one layer.
    extents: [usize; 2],
    layers: usize,
    groups: usize,
    pub quads_in_group: usize,
    /// Bytes from one pixel to the next.
    pitch: usize,
}

/// Mirrors `Region` in halo.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct RegionParams {
    image: Image,
    #[hip("origin_x origin_y origin_z")]
    origins: [i32; 3],
    #[hip("step_x step_y step_z")]
    steps: [u32; 3],
    layers: u32,
    layer_dilation: u32,
    layer_bytes: u32,
    #[hip("pieces_in_pixel columns quads_in_group pixels")]
    divisors: [Divisor; 4],
    pixels_at_once: u32,
    is_channels_last: u32,
    plane_bytes: u32,
    #[hip("across down")]
    window_strides: [u32; 2],
    pitch: u32,
}

impl Region {
    /// In x, for a filter of this many rows.
    pub fn of_input(form: &Form, tile: Tile, rows: usize, set: [usize; 2]) -> Self {
        let ([z, y, x], taps) = (form.slides, [form.w.shape[X], rows, form.w.shape[Z]]);
        Self::new(form.x, [x, y, z], taps, tile, set)
    }

    pub fn of_gradient(form: &Form, tile: Tile, set: [usize; 2]) -> Self {
        Self::new(form.y, [Slide::NONE; 3], [1; 3], tile, set)
    }

    fn new(
        image: Tensor,
        slides: [Slide; 3],
        taps: [usize; 3],
        tile: Tile,
        [groups, channels]: [usize; 2],
    ) -> Self {
        let windows = [tile.columns, tile.rows];
        let extents = [0, 1].map(|i| {
            (windows[i] - 1) * slides[i].step + (taps[i] - 1) * slides[i].dilation as usize + 1
        });
        let quads_in_group = channels.div_ceil(QUAD);
        let pitch = groups * quads_in_group * QUAD_BYTES;
        Self { image, slides, extents, layers: taps[2], groups, quads_in_group, pitch }
    }

    /// Pads the pixels, so that a few quads of each of four neighbouring windows lie in different banks.
    pub fn padded(mut self) -> Self {
        let together = if self.quads_in_group > 2 { 32 } else { 16 };
        let is_spread = |pitch: &usize| pitch * self.slides[0].step % (2 * together) == together;
        let wider = (0..4).map(|more| self.pitch.next_multiple_of(16) + 16 * more).find(is_spread);
        self.pitch = wider.filter(|_| self.pitch > 16).unwrap_or(self.pitch);
        self
    }

    fn pixels(&self) -> usize {
        self.extents[0].saturating_mul(self.extents[1])
    }

    pub fn bytes(&self) -> usize {
        planes(self.image.element) * self.plane_bytes()
    }

    fn layer_bytes(&self) -> usize {
        self.pixels().saturating_mul(self.pitch)
    }

    fn plane_bytes(&self) -> usize {
        self.layer_bytes().saturating_mul(self.layers).min(u32::MAX as usize).next_multiple_of(16)
    }

    /// Bytes from one tap to the next, across, down and deeper.
    pub fn tap_strides(&self) -> [u32; 3] {
        let [across, down] = self.strides(self.slides.map(|slide| slide.dilation as usize));
        [across, down, self.layer_bytes() as u32]
    }

    fn strides(&self, [across, down, _]: [usize; 3]) -> [u32; 2] {
        [across * self.pitch, down * self.extents[0] * self.pitch].map(|bytes| bytes as u32)
    }

    /// Whether every set's channels are whole, aligned pieces.
    fn has_packs(&self) -> bool {
        let (channels, staged) = (self.image.shape[CHANNEL], self.quads_in_group * QUAD);
        planes(self.image.element) == 1
            && self.image.has_packs(&[CHANNEL, GROUP], PIECE)
            && (self.groups * staged).is_multiple_of(PIECE)
            && (channels == staged || (self.groups == 1 && channels.is_multiple_of(PIECE)))
    }

    fn pieces_in_pixel(&self) -> usize {
        self.groups * self.quads_in_group / if self.has_packs() { PIECE / QUAD } else { 1 }
    }

    pub fn cost(&self) -> Cost {
        let in_layer = self.pixels() as f64 * self.pieces_in_pixel() as f64;
        let pieces = in_layer * self.layers as f64;
        if self.has_packs() {
            return Cost { busy: pieces * 0.3, waiting: 0.0 };
        }
        let waiting = (in_layer / (3 * THREADS) as f64).ceil() * self.layers as f64 * LOAD_CYCLES;
        let instructions = 50.0 + 20.0 * planes(self.image.element) as f64;
        Cost { busy: pieces * instructions * INSTRUCTION_CYCLES, waiting }
    }

    pub fn params(&self, running: &Running<'_>) -> RegionParams {
        let pieces = self.pieces_in_pixel();
        RegionParams {
            image: Image::new(running, &self.image, self.has_packs()),
            origins: self.slides.map(|slide| slide.origin as i32),
            steps: self.slides.map(|slide| slide.step as u32),
            layers: self.layers as u32,
            layer_dilation: self.slides[2].dilation as u32,
            layer_bytes: self.layer_bytes() as u32,
            divisors: [pieces, self.extents[0], self.quads_in_group, self.pixels()]
                .map(Divisor::new),
            is_channels_last: self.image.is_channels_last().into(),
            plane_bytes: self.plane_bytes() as u32,
            pixels_at_once: (THREADS / pieces) as u32,
            window_strides: self.strides(self.slides.map(|slide| slide.step)),
            pitch: self.pitch as u32,
        }
    }
}

/// Cycles that a block keeps its compute unit busy for, and those that it leaves to other blocks.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub busy: f64,
    pub waiting: f64,
}

impl std::ops::Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { busy: self.busy + other.busy, waiting: self.waiting + other.waiting }
    }
}

/// What a kernel needs for tiles of one shape.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    pub tile: Tile,
    pub sets: usize,
    pub most_blocks_per_unit: usize,
    /// Of shared memory: before the buffers, in each, and after the last tile.
    pub fixed_bytes: usize,
    pub buffer_bytes: usize,
    pub final_bytes: usize,
    pub once: Cost,
    pub each_tile: Cost,
    /// What each block of a set adds to the partial sums.
    pub partial_bytes: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub needs: Needs,
    pub blocks_in_set: usize,
    counts: [usize; 4],
    buffers: usize,
    cycles: f64,
    traffic: usize,
    /// With the sum of its partial sums.
    pub total_seconds: f64,
}

/// Mirrors `Tiling` in halo.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct TilingParams {
    tiles: Counter,
    sets: Divisor,
    columns: Divisor,
    #[hip("rows count blocks_in_set lead first_buffer buffer_bytes")]
    numbers: [u32; 6],
}

impl Tiling {
    /// The quickest way to meet any of these needs.
    pub fn best(
        plan: &Plan<'_>,
        form: &Form,
        candidates: impl Iterator<Item = Needs>,
    ) -> Outcome<Self> {
        let ways = candidates.flat_map(|needs| {
            (1..=needs.most_blocks_per_unit)
                .filter_map(move |per_unit| Self::new(plan, form, needs, per_unit))
        });
        ways.min_by(|a, b| a.total_seconds.total_cmp(&b.total_seconds))
            .ok_or(Declined::new("needs more shared memory for this filter"))
    }

    fn new(plan: &Plan<'_>, form: &Form, needs: Needs, per_unit: usize) -> Option<Self> {
        let device = plan.device;
        let share = (device.shared_memory_per_unit / per_unit).saturating_sub(RESERVED_BYTES);
        let room = share.min(device.shared_memory_per_block);
        let buffers = [2, 1].into_iter().find(|&buffers| needs.bytes(buffers) <= room)?;

        let (counts, units) = (needs.tile.counts(&form.y), device.compute_units.max(1) as usize);
        let tiles: usize = counts.iter().product();
        let turns = tiles.div_ceil((units * per_unit / needs.sets).max(form.fewest_accumulators()));
        let blocks_in_set = tiles.div_ceil(turns);
        let in_unit = (blocks_in_set * needs.sets).div_ceil(units);
        let time = |Cost { busy, waiting }| {
            let rounds = in_unit.div_ceil(per_unit) as f64;
            (in_unit as f64 * busy).hypot(rounds * (0.5 * busy + waiting))
        };
        let staging = Cost { busy: 0.0, waiting: LOAD_CYCLES };
        let (once, each) = match buffers {
            2 => (needs.once + staging, needs.each_tile),
            _ => (needs.once, needs.each_tile + staging),
        };
        let cycles = time(once) + turns as f64 * time(each);
        let partial_bytes = needs.partial_bytes.saturating_mul(blocks_in_set);
        let traffic = form.traffic().saturating_add(partial_bytes);
        let total_seconds = plan.streaming_seconds(partial_bytes);
        let it = Self { needs, blocks_in_set, counts, buffers, cycles, traffic, total_seconds };
        Some(Self { total_seconds: total_seconds + it.seconds(plan, 1.0), ..it })
    }

    /// Of the kernel alone, which is measured at `slowdown` times its counted cycles.
    pub fn seconds(&self, plan: &Plan<'_>, slowdown: f64) -> f64 {
        let computing = cycles_to_seconds(plan.device, slowdown * self.cycles);
        plan.overlapped_seconds(plan.costs.conv.halo_seconds + computing, self.traffic)
    }

    pub fn geometry(&self) -> Geometry {
        Geometry::strided(self.needs.sets * self.blocks_in_set, THREADS as u32)
            .with_shared_bytes(self.needs.bytes(self.buffers) as u32)
            .starting_early()
    }

    pub fn params(&self) -> TilingParams {
        let Needs { tile, sets, fixed_bytes, buffer_bytes, .. } = self.needs;
        let (tiles, lead) = (self.counts.iter().product(), self.buffers - 1);
        TilingParams {
            tiles: Counter::new([self.counts[0], self.counts[1], self.counts[2]]),
            sets: Divisor::new(sets),
            columns: Divisor::new(tile.columns),
            numbers: [tile.rows, tiles, self.blocks_in_set, lead, fixed_bytes, buffer_bytes]
                .map(|number| number as u32),
        }
    }
}

impl Needs {
    fn bytes(&self, buffers: usize) -> usize {
        (self.fixed_bytes + buffers * self.buffer_bytes + ZEROS_BYTES).max(self.final_bytes)
    }
}
