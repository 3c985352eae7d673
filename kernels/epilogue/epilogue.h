// What becomes of the sums, in every kernel that writes a product or a convolution.
#pragma once
#include "activation.h"
#include "operands.h"
#include "scaling.h"

namespace wl {

// Evenly spaced elements. Up to N of them move in one access if they are neighbours and aligned.
template <class T>
struct Run {
  T* first;
  i64 stride;
  int count;
  // The first few may be left out, at the diagonal of a triangle.
  int skipped = 0;

  WL_DEVICE bool has(int i) const { return skipped <= i && i < count; }

  template <int N>
  WL_DEVICE bool is_pack() const {
    return stride == 1 && count >= N && skipped <= 0 && is_aligned<N>(first);
  }

  // Elements past the end are zero.
  template <int N>
  WL_DEVICE Pack<Wide<T>, N> read() const {
    Pack<T, N> pack = {};
    if (is_pack<N>()) {
      pack = load<N>(first);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (has(i)) pack.at[i] = first[i * stride];
      }
    }
    return widened(pack);
  }

  template <int N>
  WL_DEVICE void write(const Pack<Wide<T>, N>& wide) const {
    const Pack<T, N> pack = narrowed<T>(wide);
    if (is_pack<N>()) return store(first, pack);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (has(i)) first[i * stride] = pack.at[i];
    }
  }
};

// A run of outputs. Their channels, which pick the bias and the statistics, are evenly spaced too.
template <class T>
struct Outputs {
  Run<T> run;
  i64 channel, channel_step;
};

// y = activation(normalization(alpha * sum + beta * y + bias) + residual)
template <class T>
struct Epilogue {
  using Sum = Wide<T>;

  Scalar<Sum> alpha, beta;
  // Null where the step is left out.
  const T* bias;
  const Sum *scale, *shift, *mean, *variance;
  alignas(8) RealOf<Sum> epsilon;
  // Bytes from each output to its residual.
  i64 residual_distance;
  Activation<RealOf<Sum>> activation;
  u32 has_residual, is_activated;
  // Whether there is more to do than scaling, and whether there is not even that.
  u32 is_fused, is_bare;
  // Whether there is no scaling and no curve, and the residual is aligned as the output is.
  u32 is_simple;

  WL_DEVICE Scaling<T> scaling() const { return {alpha.get(), beta.get()}; }

  // The bias and the normalization of N outputs, as one multiply-add each.
  template <int N>
  struct Affine {
    Sum factor[N], offset[N];
  };

  template <int N>
  WL_DEVICE Affine<N> affine(const Outputs<T>& outputs) const {
    Affine<N> affine = {};
    if (!is_fused) return affine;
    const auto channel = [&](int i) {
      return outputs.channel + smaller(i, outputs.run.count - 1) * outputs.channel_step;
    };
    // Apart from the branches, the loads are all in flight at once.
    Pack<T, N> biases = {};
    if (bias) {
#pragma unroll
      for (int i = 0; i < N; ++i) biases.at[i] = bias[channel(i)];
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      affine.factor[i] = from_parts<Sum>(1), affine.offset[i] = widen(biases.at[i]);
    }
    if (!scale) return affine;
#pragma unroll
    for (int i = 0; i < N; ++i) normalize(channel(i), affine.factor[i], affine.offset[i]);
    return affine;
  }

  template <int N>
  WL_DEVICE void write(const Run<T>& run, const Affine<N>& affine, Pack<Sum, N> sums) const {
    const Scaling<T> factors = scaling();
#pragma unroll
    for (Sum& sum : sums.at) sum = factors.scaled(sum);
    if (factors.reads_output()) add(sums, factors.beta, run);
    if constexpr (is_complex<Sum>) {
#pragma unroll
      for (int i = 0; i < N; ++i) sums.at[i] += affine.offset[i];
    } else if (is_fused) {
#pragma unroll
      for (int i = 0; i < N; ++i) sums.at[i] = fma(sums.at[i], affine.factor[i], affine.offset[i]);
      T* residual = reinterpret_cast<T*>(reinterpret_cast<u64>(run.first) + residual_distance);
      if (has_residual) add(sums, Sum(1), {residual, run.stride, run.count});
      sums = activation(sums);
    }
    run.write(sums);
  }

  // The residual of a whole pack of outputs as whole registers, or zeros.
  template <int N>
  using Words = Pack<u32, N * sizeof(T) / 4>;

  template <int N>
  WL_DEVICE Words<N> residual_of(const T* outputs) const {
    const u64 address = reinterpret_cast<u64>(outputs) + residual_distance;
    return has_residual ? *reinterpret_cast<const Words<N>*>(address) : Words<N>{};
  }

  template <int N>
  WL_DEVICE Pack<T, N> simply_finished(const Affine<N>& affine, Pack<Sum, N> sums,
                                       const Words<N>& residual) const {
    const auto terms = bit_cast<Pack<T, N>>(residual);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Sum normalized = fma(sums.at[i], affine.factor[i], affine.offset[i]);
      sums.at[i] = activation.straight(normalized + widen(terms.at[i]));
    }
    return narrowed<T>(sums);
  }

  // Writes the first `count` packs of sums, where `place(i)` says. The sums are then spent.
  template <int Packs, int N, class Place>
  WL_DEVICE void write(Pack<Sum, N> (&sums)[Packs], int count, Place place) const {
    if (is_bare) {
#pragma unroll
      for (int i = 0; i < Packs; ++i) {
        if (i < count) place(i).run.write(sums[i]);
      }
      return;
    }
    in_turn(sums, count, [&](int i, const Pack<Sum, N>& own) {
      const Outputs<T> outputs = place(i);
      if (outputs.run.count > 0) write(outputs.run, affine<N>(outputs), own);
    });
  }

  // The same for packs that all have up to `channels` channels from `channel` on, `step` apart.
  template <int Packs, int N, class Place>
  WL_DEVICE void write_alike(Pack<Sum, N> (&sums)[Packs], i64 channel, int channels, int step,
                             bool are_whole_packs, Place run) const {
    if (is_bare) {
#pragma unroll
      for (int i = 0; i < Packs; ++i) {
        if (!are_whole_packs) run(i).write(sums[i]);
      }
#pragma unroll
      for (int i = 0; i < Packs; ++i) {
        if (are_whole_packs && run(i).count > 0) store(run(i).first, narrowed<T>(sums[i]));
      }
      return;
    }
    const Affine<N> common = affine<N>({{nullptr, 0, channels}, channel, step});
    if (is_simple && are_whole_packs) {
#pragma unroll
      for (int i = 0; i < Packs; ++i) {
        if (run(i).count <= 0) continue;
        store(run(i).first, simply_finished(common, sums[i], residual_of<N>(run(i).first)));
      }
      return;
    }
    in_turn(sums, Packs, [&](int i, const Pack<Sum, N>& own) { write(run(i), common, own); });
  }

 private:
  // Registers cannot be indexed, so this loop stays rolled by moving the next sums to the front.
  template <int Packs, int N, class Visit>
  static WL_DEVICE void in_turn(Pack<Sum, N> (&sums)[Packs], int count, Visit visit) {
#pragma unroll 1
    for (int i = 0; i < smaller(count, Packs); ++i) {
      visit(i, sums[0]);
#pragma unroll
      for (int next = 1; next < Packs; ++next) sums[next - 1] = sums[next];
    }
  }

  WL_DEVICE void normalize(i64 channel, Sum& factor, Sum& offset) const {
    if constexpr (is_same<Sum, f32> || is_same<Sum, f64>) {
      factor = scale[channel] * reciprocal_root(variance[channel] + epsilon);
      offset = fma(offset - mean[channel], factor, shift[channel]);
    }
  }

  template <int N>
  static WL_DEVICE void add(Pack<Sum, N>& sums, Sum factor, const Run<T>& run) {
    const Pack<Sum, N> terms = run.template read<N>();
#pragma unroll
    for (int i = 0; i < N; ++i) sums.at[i] = fma(factor, terms.at[i], sums.at[i]);
  }
};

}  // namespace wl
