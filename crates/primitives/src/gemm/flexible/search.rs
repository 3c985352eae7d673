//! Trying the shapes that a flexible tile can have.

use wavelane_hal::Properties;

use super::cost::RESERVED_BYTES;
use super::runs::Runs;
use super::tiling::Tiling;
use super::{Patch, THREADS};
use crate::chain::longest_chain_on_gpu;
use crate::counting::Divisor;
use crate::gemm::Problem;
use crate::product::{Extents, Shares};

/// Of one tile.
const MOST_PATCHES: usize = 32;
const MOST_SHARED_BYTES: usize = 99 << 10;

pub(super) struct Search<'a> {
    device: &'a Properties,
    extents: Extents,
    patch: Patch,
    runs: [Runs; 2],
    longest_chain: usize,
    /// Of the operands.
    bytes: usize,
}

impl<'a> Search<'a> {
    pub fn new(problem: &Problem, device: &'a Properties, patch: Patch, runs: [Runs; 2]) -> Self {
        let extents @ Extents { depth, .. } = problem.extents();
        let is_widened = patch.factor != patch.types.element.real();
        let longest_chain =
            if is_widened { depth } else { longest_chain_on_gpu(depth, patch.types.result) };
        Self { device, extents, patch, runs, longest_chain, bytes: problem.bytes() }
    }

    /// The best whose blocks take whole tiles, and the best whose blocks share them.
    pub fn quickest(&self) -> [Option<Tiling>; 2] {
        let (mut best, mut least) = ([None; 2], [f64::INFINITY; 2]);
        self.visit(|tiling| {
            let shares = Shares::new(self.extents, self.patch.types.result, tiling.shares);
            let seconds = tiling.seconds(self.device, self.bytes) + shares.seconds(self.device);
            let kind = usize::from(tiling.shares > 1);
            if seconds < least[kind] {
                (best[kind], least[kind]) = (Some(tiling), seconds);
            }
        });
        best
    }

    fn visit(&self, mut visit: impl FnMut(Tiling)) {
        let (Extents { batch, rows, columns, .. }, side) = (self.extents, self.patch.side());
        let doublings = |most: usize| (0..=most.next_power_of_two().ilog2()).map(|it| 1 << it);
        // The tiles along a side are made even.
        let even = |count: usize, most: usize| {
            count.div_ceil(count.div_ceil(most)).next_multiple_of(side).min(count)
        };
        let takes_members = self.runs.iter().all(Runs::takes_several_members);
        for across in doublings(columns.min(THREADS).div_ceil(side)) {
            for down in doublings(rows.div_ceil(side).min(MOST_PATCHES / across)) {
                let lines = [even(rows, down * side), even(columns, across * side)];
                let patches = lines[0].div_ceil(side) * lines[1].div_ceil(side);
                let is_whole = lines == [rows, columns] && takes_members;
                let most = if is_whole { (MOST_PATCHES / patches).min(batch) } else { 1 };
                for members in doublings(most) {
                    self.visit_depths(members.min(most), lines, &mut visit);
                }
            }
        }
    }

    /// The ways to cut the depth of one tile, for each count of blocks that a compute unit may hold.
    fn visit_depths(&self, members: usize, lines: [usize; 2], visit: &mut impl FnMut(Tiling)) {
        let (Extents { batch, rows, columns, depth }, patch) = (self.extents, self.patch);
        let counts = [rows.div_ceil(lines[0]), columns.div_ceil(lines[1]), batch.div_ceil(members)];
        let tiles = counts.into_iter().fold(1, usize::saturating_mul);
        let patches = members * lines[0].div_ceil(patch.side()) * lines[1].div_ceil(patch.side());
        let splits = (patch.waves() / patches).clamp(1, depth.div_ceil(patch.slice_depth()));
        // The depth that gives each split one slice.
        let round = splits * patch.slice_depth();
        let stagings = |depth| [0, 1].map(|it| self.runs[it].staging(members, [lines[it], depth]));
        let bytes = |depth| stagings(depth).iter().map(|it| it.bytes).sum::<usize>();
        let (of_round, of_two) = (bytes(round), bytes(2 * round));
        let longest_share = self.longest_chain.div_ceil(patch.slice_depth()).saturating_mul(round);
        let fewest = depth.div_ceil(longest_share);

        let mut last = [(0, 0); 2];
        for resident in [patch.blocks_per_unit(), 2, 1] {
            let filling = resident * self.device.compute_units as usize / tiles;
            let filling = Some(filling.min(depth / (2 * round))).filter(|&it| it > fewest);
            for (shares, last) in [fewest].into_iter().chain(filling).zip(&mut last) {
                let share_depth = depth.div_ceil(shares).next_multiple_of(round).min(depth);
                let room = self.room(resident);
                let step_depth = if bytes(share_depth) <= room {
                    share_depth
                } else if patches <= patch.waves() {
                    // The padding of runs is uneven, so some room is left over.
                    let spare = (room / patch.stages()).saturating_sub(of_round + of_round / 8);
                    let rounds = 1 + spare / (of_two - of_round).max(1);
                    share_depth
                        .div_ceil(share_depth.div_ceil(rounds * round))
                        .next_multiple_of(round)
                } else {
                    continue;
                };
                if std::mem::replace(last, (share_depth, step_depth)) == *last {
                    continue;
                }
                let tiling = Tiling {
                    patch,
                    members,
                    lines,
                    counts,
                    splits,
                    shares: depth.div_ceil(share_depth),
                    share_depth,
                    step_depth,
                    runs: self.runs,
                    stagings: stagings(step_depth),
                };
                if tiling.stagings.iter().all(|it| it.is_near)
                    && tiling.shared_bytes() <= self.room(1)
                    && tiles.saturating_mul(tiling.shares) < Divisor::LIMIT / THREADS
                {
                    visit(tiling);
                }
            }
        }
    }

    /// The shared memory of each block, if a compute unit is to hold so many.
    fn room(&self, resident: usize) -> usize {
        let own = self.device.shared_memory_per_block.min(MOST_SHARED_BYTES);
        (self.device.shared_memory_per_unit.max(own) / resident)
            .min(own)
            .saturating_sub(RESERVED_BYTES)
    }
}
