//! What each constant means.

use wavelane_kcache::apply;

use super::{Constants, listed};

#[apply(listed!)]
/// A profile.
pub struct Costs {
    /// The time of a launch that only moves bytes, against the memory's peak.
    pub streaming: f64,
    /// How much of the shorter of computing and moving is not hidden by the longer.
    pub unhidden_share: f64,
    /// Hopper's loop, in 16 bits.
    pub warpgroup: LoopCosts,
    /// The same in fp8, whose steps are added one by one.
    pub fp8: LoopCosts,
    /// The same, in split precision.
    pub split: LoopCosts,
    /// Hopper's loop in `f64`.
    pub double: LoopCosts,
    /// The same, on `f32`,
    pub widened: LoopCosts,
    /// and on complex numbers.
    pub complex: LoopCosts,
    /// The loop of the other matrix cores.
    pub matrix: LoopCosts,
    /// The same, in split precision.
    pub matrix_split: LoopCosts,
    /// The portable loop, with sums of four bytes.
    pub portable: LoopCosts,
    /// The same, with wider sums.
    pub portable_wide: LoopCosts,
    /// What the main loops share.
    pub product: ProductCosts,
    /// GEMM's flexible tiles.
    pub flexible: FlexibleCosts,
    /// GEMM's kernels that have no main loop.
    pub gemm: GemmCosts,
    /// The convolutions' other kernels.
    pub conv: ConvolutionCosts,
    /// The CPU's work, in seconds on one thread.
    pub host: HostCosts,
    /// Sparse products.
    pub sparse: SparseCosts,
}

#[apply(listed!)]
/// One main loop, in cycles of a compute unit unless named otherwise.
pub struct LoopCosts {
    /// What a launch takes besides its steps and tiles.
    pub start_seconds: f64,
    /// Multiply-adds that one depth of a tile takes at the peak rate: for each of its sums,
    pub per_sum: f64,
    /// for each of its rows,
    pub per_row: f64,
    /// and for each of its columns.
    pub per_column: f64,
    /// No step of a block is quicker.
    pub shortest_step: f64,
    /// To load 128 bytes from the L2 cache, when all compute units do.
    pub per_loaded_line: f64,
    /// To load a line that is gathered from windows, padded by TMA, or copied by elements.
    pub per_gathered_line: f64,
    /// How much of an idle compute unit's share the others gain, as power and bandwidth.
    pub idle_gain: f64,
    /// To start and end a tile.
    pub per_tile: f64,
    /// To write an output.
    pub per_output: f64,
    /// To write one that has no aligned neighbours.
    pub per_ragged_output: f64,
    /// The time of reading the operands, against the memory's peak.
    pub streaming: f64,
}

#[apply(listed!)]
/// What the main loops share.
pub struct ProductCosts {
    /// To start the launch that adds up slots.
    pub merge_seconds: f64,
    /// The time of writing and reading slots, against the memory's peak.
    pub merge_streaming: f64,
    /// How many times as long a line takes under stream-K, whose blocks are at different depths and
    /// so share no load.
    pub unshared_loading: f64,
    /// The share of those loads that go on to memory, for operands larger than the L2 cache.
    pub unshared_misses: f64,
    /// How many times as long a step of Hopper's `f64` loop takes if its elements are copied.
    pub copying: f64,
    /// To form clusters.
    pub pairing_seconds: f64,
    /// How many times as long a line takes that straddles two of the cache's.
    pub straddling: f64,
    /// The same if it also starts within a sector.
    pub split_sectors: f64,
    /// How many times as long TMA takes over such a line as over a gathered one.
    pub split_line: f64,
    /// How many times their size more it costs to store lines that straddle.
    pub straddling_output: f64,
    /// How many times as long one warpgroup takes to write an output as two do.
    pub lone_writing: f64,
    /// Cycles for an output of four bytes, which TMA does not store.
    pub wide_output: f64,
    /// How many times as long a padded line of a weight gradient takes as a gathered one.
    pub padded_column: f64,
    /// Cycles of a fused epilogue on Hopper, for a tile
    pub fused_tile: f64,
    /// and for each of its columns.
    pub fused_column: f64,
    /// To start a repacking.
    pub repack_seconds: f64,
    /// Its time against the memory's peak,
    pub repack_streaming: f64,
    /// and that if it also transposes.
    pub repack_transposing: f64,
    /// How many times as long a portable step takes if it gathers windows,
    pub gathering: f64,
    /// or a weight gradient's pixels,
    pub gathering_pixels: f64,
    /// or a filter whose output channels are not neighbours,
    pub scattered_filter: f64,
    /// or an operand that is not made of packs.
    pub narrow_loads: f64,
    /// How many times as long a step on matrix cores takes if it gathers windows,
    pub matrix_gathering: f64,
    /// or several taps of them,
    pub matrix_gathering_taps: f64,
    /// or a weight gradient's pixels.
    pub matrix_gathering_pixels: f64,
    /// How many times more the gathering of a weight gradient costs where no other block hides it,
    pub exposed_pixels: f64,
    /// and any other.
    pub exposed_gathering: f64,
    /// How many times their size outputs cost that have gaps between them.
    pub gapped_writes: f64,
}

#[apply(listed!)]
/// GEMM's flexible tiles, in cycles of one wave unless named otherwise.
pub struct FlexibleCosts {
    /// To start the launch,
    pub start_seconds: f64,
    /// and to end one whose blocks share tiles.
    pub sharing_seconds: f64,
    /// To find a wave's place.
    pub per_wave: f64,
    /// For a turn of its copies.
    pub per_copy: f64,
    /// For an element that a lane reads from shared memory.
    pub per_read: f64,
    /// For a word of several that it reads at once.
    pub per_word: f64,
    /// For a cycle of all the compute unit's matrix cores.
    pub per_product_cycle: f64,
    /// To set a square of sums aside.
    pub per_square: f64,
    /// To start writing a member,
    pub per_member: f64,
    /// to write a row,
    pub per_row: f64,
    /// and to add a split to that.
    pub per_split: f64,
    /// A compute unit's cycles to load 128 bytes from the L2 cache.
    pub per_loaded_line: f64,
    /// What a block waits for each step,
    pub step_latency: f64,
    /// and for each cycle of a wave.
    pub latency: f64,
    /// The time of moving the operands, against the memory's peak.
    pub streaming: f64,
    /// What a block of one step loses, as a share of the shorter of moving and computing.
    pub unhidden_share: f64,
    /// What each byte of an element past the second adds to starting and computing, as a share.
    pub per_wide_byte: f64,
    /// What each word of a sum beyond the first adds to its staging and its writing.
    pub per_wide_sum: f64,
    /// The bytes that are wasted where a tile cuts a row of the output.
    pub cut_row_bytes: f64,
}

#[apply(listed!)]
/// GEMM's kernels that have no main loop.
pub struct GemmCosts {
    /// To start `skinny`.
    pub skinny_seconds: f64,
    /// Cycles of one round of its loads.
    pub skinny_round: f64,
    /// Cycles of its writing.
    pub skinny_writing: f64,
    /// Its time against the memory's peak,
    pub skinny_streaming: f64,
    /// and what each of the few lines adds to that.
    pub skinny_per_line: f64,
    /// Cycles of one round of `vector`'s loads.
    pub vector_round: f64,
    /// Its time against the memory's peak,
    pub vector_streaming: f64,
    /// and that if it loads whole packs.
    pub vector_pack_streaming: f64,
    /// The bytes that it wastes on each run of neighbours that it reads.
    pub vector_sector: f64,
    /// A compute unit's cycles for one of `tiny`'s blocks,
    pub tiny_block: f64,
    /// for each output of a thread,
    pub tiny_output: f64,
    /// for each load,
    pub tiny_load: f64,
    /// for each multiply-add of single words,
    pub tiny_product: f64,
    /// for each cache line that one of its waves reads,
    pub tiny_line: f64,
    /// and for each that it writes.
    pub tiny_written_line: f64,
    /// What each word of a sum beyond the first adds to a line that is read.
    pub tiny_wide_line: f64,
    /// Cycles that a thread waits for the terms that it reads at once.
    pub tiny_latency: f64,
    /// Its time against the memory's peak.
    pub tiny_streaming: f64,
    /// To start `shallow`.
    pub shallow_seconds: f64,
    /// Cycles that a round of its blocks waits for memory.
    pub shallow_round: f64,
    /// Cycles for each element that a block brings to shared memory,
    pub shallow_staging: f64,
    /// for each word that all its threads read from there,
    pub shallow_term: f64,
    /// the same where rows are not aligned, and so meet in the banks,
    pub shallow_shifted_term: f64,
    /// for a turn of its writing,
    pub shallow_writing: f64,
    /// and for that in packs.
    pub shallow_pack_writing: f64,
    /// Its time against the memory's peak,
    pub shallow_streaming: f64,
    /// and that in packs.
    pub shallow_pack_streaming: f64,
    /// What a block of `deep` spends on reducing its square.
    pub deep_seconds: f64,
}

#[apply(listed!)]
/// The convolutions' other kernels. A slowdown is measured time over counted time.
pub struct ConvolutionCosts {
    /// To start a sum of partial results.
    pub transfer_seconds: f64,
    /// Its time against the memory's peak.
    pub transfer_streaming: f64,
    /// What a thread waits for the parts that it reads at once.
    pub transfer_turn: f64,
    /// Of im2col.
    pub unfold_slowdown: f64,
    /// To start col2im's fold.
    pub fold_seconds: f64,
    /// Its time against the memory's peak.
    pub fold_slowdown: f64,
    /// A compute unit's cycles for one of its threads,
    pub fold_thread: f64,
    /// for a turn of a thread that has a pack of channels,
    pub fold_turn: f64,
    /// and for a turn of one that has a lone channel.
    pub fold_lone_turn: f64,
    /// Cycles that a turn waits.
    pub fold_latency: f64,
    /// Of the FFT.
    pub fft_slowdown: f64,
    /// Of Winograd's transforms.
    pub winograd_slowdown: f64,
    /// To start the portable implicit GEMM, beyond a plain product.
    pub gathering_seconds: f64,
    /// To start any halo kernel.
    pub halo_seconds: f64,
    /// Of `direct/halo`,
    pub halo_slowdown: f64,
    /// in split precision,
    pub halo_split_slowdown: f64,
    /// for a weight gradient,
    pub halo_weights_slowdown: f64,
    /// and for one of fewer than eight channels.
    pub halo_stem_slowdown: f64,
    /// A compute unit's cycles for an output of `direct/halo` that has no aligned neighbours.
    pub halo_ragged_output: f64,
    /// Of the depthwise halo kernels.
    pub depthwise_slowdown: f64,
    /// A compute unit's cycles for an output of theirs whose channels are not neighbours.
    pub depthwise_scattered_output: f64,
    /// The instructions of single threads that a compute unit runs in a cycle of a strip.
    pub strips_rate: f64,
    /// Cycles that a strip's turn waits for its loads.
    pub strips_latency: f64,
    /// A compute unit's cycles for one block of `direct/planes`,
    pub planes_block: f64,
    /// for each output of a thread,
    pub planes_output: f64,
    /// for each load,
    pub planes_load: f64,
    /// for each multiply-add,
    pub planes_product: f64,
    /// for each cache line that one of its waves reads,
    pub planes_line: f64,
    /// and for each that it writes.
    pub planes_written_line: f64,
    /// How many times as long a block takes by itself.
    pub planes_latency: f64,
    /// Its time against the memory's peak.
    pub planes_streaming: f64,
    /// To start `direct/shallow`.
    pub shallow_seconds: f64,
    /// A compute unit's cycles for one of its blocks,
    pub shallow_block: f64,
    /// for each output of a thread,
    pub shallow_output: f64,
    /// for each load,
    pub shallow_load: f64,
    /// for each multiply-add,
    pub shallow_product: f64,
    /// for each cache line that one of its waves reads,
    pub shallow_line: f64,
    /// and for each sector that it writes.
    pub shallow_sector: f64,
    /// Cycles that a turn of its loads waits.
    pub shallow_latency: f64,
    /// To start `direct/dots`.
    pub dots_seconds: f64,
    /// A compute unit's cycles for one of its blocks,
    pub dots_block: f64,
    /// for each turn at the windows,
    pub dots_turn: f64,
    /// and for each cache line that one of its waves then touches.
    pub dots_line: f64,
    /// Cycles that a turn waits.
    pub dots_latency: f64,
    /// Cycles of `direct/general` for a tap,
    pub general_tap: f64,
    /// and for each channel of it.
    pub general_channel: f64,
}

#[apply(listed!)]
/// The CPU's work, in seconds on one thread.
pub struct HostCosts {
    /// Waking the threads, and waiting for the last of them.
    pub fork: f64,
    /// One multiply-add of a dense product.
    pub dense_multiply_add: f64,
    /// One multiply-add of a whole register, in a gathered product.
    pub vector_step: f64,
    /// Converting an element whose neighbours come next,
    pub contiguous_move: f64,
    /// and any other.
    pub scattered_move: f64,
    /// Bringing an element to a panel by a transposition,
    pub transposed_read: f64,
    /// and by itself.
    pub lone_read: f64,
    /// Taking a sum to the result by a transposition,
    pub transposed_write: f64,
    /// and by itself.
    pub lone_write: f64,
    /// Listing some evenly spaced rows or terms of a gathered product.
    pub stretch: f64,
    /// Listing one of its rows.
    pub listed_row: f64,
    /// To start a block of sums in `direct/cpu-rows`,
    pub row_block: f64,
    /// for each of its weights,
    pub row_weight: f64,
    /// for each register that it writes,
    pub row_output: f64,
    /// for each term of such a register,
    pub row_term: f64,
    /// and for that if its lanes have inputs of their own.
    pub row_depthwise_term: f64,
    /// One load of a register in `direct/cpu-dots`,
    pub dot_load: f64,
    /// one along the pixels of a weight gradient, which streams from farther caches,
    pub dot_pixel_load: f64,
    /// and one of its outputs.
    pub dot_output: f64,
    /// One multiply-add of `direct/cpu-general`,
    pub general_multiply_add: f64,
    /// and one of its taps.
    pub general_tap: f64,
    /// One of Winograd's coefficients.
    pub winograd_coefficient: f64,
}

#[apply(listed!)]
/// Sparse products. Each format has the share of the memory's peak that it reaches.
pub struct SparseCosts {
    /// What another arrangement must gain on plain CSR to be worth setting up.
    pub least_gain_seconds: f64,
    /// One GPU thread's time for each value that it reads after its first few.
    pub serial_slot_seconds: f64,
    /// CSR.
    pub csr: f64,
    /// MCSR.
    pub mcsr: f64,
    /// COO.
    pub coo: f64,
    /// ELL.
    pub ell: f64,
    /// HYB.
    pub hyb: f64,
    /// DIA, and dense storage.
    pub dia: f64,
    /// BCSR.
    pub bcsr: f64,
}
