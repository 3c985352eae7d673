//! How an input is cut into runs of neighbours for shared memory. loose_tile.h is the GPU's side.

use wavelane_kcache::select::Declined;
use wavelane_kcache::{apply, mirrored};

use crate::counting::Divisor;
use crate::gemm::problem::Lines;
use crate::plan::Outcome;
use crate::{Flag, PACK_BYTES, Start};

/// A run takes in the gaps along an axis whose stride has fewer bytes.
const SHORT_STRIDE: isize = 64;
pub(super) const WORD_BYTES: usize = size_of::<u32>();

#[derive(Clone, Copy)]
pub(super) struct Runs {
    element_bytes: usize,
    /// In bytes, like the rest.
    depth_stride: isize,
    /// The bytes between members, if a tile can hold several.
    member_step: Option<i32>,
    /// What a line and a depth add to a run.
    spans: [usize; 2],
    /// Which of the two has a run for each index, and the bytes between those.
    outer: Option<(usize, i32)>,
    /// The most bytes that a run's first chunk has before it.
    slack: usize,
    /// Twice the bytes that a wave reads of one run at a time.
    bank_period: usize,
    /// Whether its lines are aligned words of several elements.
    pub has_words: bool,
}

/// One step of a tile, in bytes of shared memory.
#[derive(Clone, Copy)]
pub(super) struct Staging {
    pub run_bytes: usize,
    pub chunks_in_run: usize,
    /// Of one member.
    pub runs: usize,
    run_pitch: usize,
    member_pitch: usize,
    pub bytes: usize,
    /// Whether 32 bits can reach all that it has in global memory.
    pub is_near: bool,
}

/// Mirrors `LooseLayout`.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct LooseLayout {
    step: isize,
    #[hip("start member_pitch line_pitch depth_pitch run_pitch")]
    places: [u32; 5],
    #[hip("member_step run_step")]
    steps: [i32; 2],
    #[hip("line_span depth_span")]
    spans: [u32; 2],
    has_run_for_line: Flag,
    #[hip("chunks_in_run runs")]
    counts: [Divisor; 2],
}

impl Runs {
    pub fn of(input: &Lines) -> Outcome<Self> {
        let element_bytes = input.element.size();
        let [member, strides @ ..] = [0, 1, 2].map(|axis| match input.shape[axis] {
            1 => 0,
            _ => input.strides[axis].saturating_mul(element_bytes as isize),
        });
        let is_joined = strides.map(|stride| (0..SHORT_STRIDE).contains(&stride));
        Declined::unless(is_joined.contains(&true), "needs inputs with a short stride")?;
        let outer = is_joined.iter().position(|is_joined| !is_joined).map(|axis| {
            let step = i32::try_from(strides[axis]);
            step.map(|step| (axis, step)).or(Err(Declined::new("has 32-bit strides")))
        });
        let is_aligned = input.at.is_aligned_to(PACK_BYTES)
            && member % PACK_BYTES as isize == 0
            && (0..2).all(|axis| is_joined[axis] || strides[axis] % PACK_BYTES as isize == 0);
        let has_words = element_bytes < WORD_BYTES
            && strides[1] == element_bytes as isize
            && input.at.is_aligned_to(WORD_BYTES)
            && [member, strides[0]].iter().all(|stride| stride % WORD_BYTES as isize == 0);
        Ok(Self {
            has_words,
            element_bytes,
            depth_stride: strides[1],
            member_step: i32::try_from(member).ok().filter(|_| input.at.start != Start::Listed),
            spans: [0, 1].map(|axis| if is_joined[axis] { strides[axis] as usize } else { 0 }),
            outer: outer.transpose()?,
            bank_period: if element_bytes * if is_joined[1] { 1 } else { 2 } < 8 { 32 } else { 64 },
            slack: if is_aligned { 0 } else { PACK_BYTES - input.element.real().size() },
        })
    }

    pub fn takes_several_members(&self) -> bool {
        self.member_step.is_some()
    }

    #[inline]
    pub fn staging(&self, members: usize, extents @ [lines, depth]: [usize; 2]) -> Staging {
        let run_bytes =
            self.element_bytes + (lines - 1) * self.spans[0] + (depth - 1) * self.spans[1];
        let (runs, step) = self.outer.map_or((1, 0), |(axis, step)| (extents[axis], step));
        let mut run_pitch = pitch_like(step, run_bytes + self.slack);
        // Runs that are read together would meet in the same banks.
        let (period, good) = (self.bank_period, self.bank_period / 4..self.bank_period * 3 / 4);
        while !good.contains(&(run_pitch & (period - 1))) {
            run_pitch += PACK_BYTES;
        }
        let member_bytes = (runs - 1) * run_pitch + run_bytes + self.slack;
        let member_pitch = pitch_like(self.member_step.unwrap_or(0), member_bytes);
        let reach = (members - 1) * self.member_step.unwrap_or(0).unsigned_abs() as usize
            + (runs - 1) * step.unsigned_abs() as usize
            + run_bytes
            + PACK_BYTES;
        Staging {
            run_bytes,
            chunks_in_run: (run_bytes + self.slack).div_ceil(PACK_BYTES),
            runs,
            run_pitch,
            member_pitch,
            bytes: ((members - 1) * member_pitch + member_bytes).next_multiple_of(PACK_BYTES),
            is_near: reach < i32::MAX as usize,
        }
    }

    pub fn layout(&self, staging: &Staging, start: usize, step_depth: usize) -> LooseLayout {
        let (mut pitches, mut run_step) = (self.spans, 0);
        if let Some((axis, step)) = self.outer {
            (pitches[axis], run_step) = (staging.run_pitch, step);
        }
        let places = [start, staging.member_pitch, pitches[0], pitches[1], staging.run_pitch];
        LooseLayout {
            step: self.depth_stride.wrapping_mul(step_depth as isize),
            places: places.map(|bytes| bytes as u32),
            steps: [self.member_step.unwrap_or(0), run_step],
            spans: self.spans.map(|bytes| bytes as u32),
            has_run_for_line: matches!(self.outer, Some((0, _))).into(),
            counts: [staging.chunks_in_run, staging.runs].map(Divisor::new),
        }
    }
}

/// The least pitch of so many bytes that moves as far within a chunk as a step in global memory.
fn pitch_like(step: i32, bytes: usize) -> usize {
    bytes + (step as usize).wrapping_sub(bytes) % PACK_BYTES
}
