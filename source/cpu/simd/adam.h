// One step of Adam, with a step count for each parameter.
#pragma once

#include "cpu/simd/math.h"

namespace tdnn::cpu::TDNN_ISA {

struct AdamArrays {
  float* params;
  const float* gradients;
  float* first_moments;
  float* second_moments;
  int* steps;

  TDNN_INLINE AdamArrays from(Index i) const {
    return {params + i, gradients + i, first_moments + i, second_moments + i, steps + i};
  }
};

// As in kernels::Adam, which explains the shared counts.
constexpr int kAdamBlock = 256, kAdamMost = kAdamBlock * 3 / 4;
constexpr unsigned long long kAllVectors = ~0ull >> (64 - kAdamBlock / kLanes);

// A block of parameters, and which of its vectors a step changes.
struct AdamBlock {
  AdamArrays arrays;
  int* shared_count;  // may be null
  int n_dense;
  unsigned long long touched = 0;  // a bit for each vector
  bool is_whole = false;

  TDNN_INLINE Ints dense(int i) const { return lane_numbers() < n_dense - i; }
  TDNN_INLINE Ints active(int i) const { return dense(i) | (load(arrays.gradients + i) != 0.f); }

  TDNN_INLINE void scan() {
    if (shared_count && (n_dense == kAdamBlock || (n_dense == 0 && has_no_zero()))) {
      is_whole = true;
      touched = kAllVectors;
      return;
    }
    TDNN_UNROLL
    for (int i = 0; i < kAdamBlock; i += kLanes) {
      touched |= (unsigned long long)any(load(arrays.gradients + i) != 0.f) << i / kLanes;
    }
    if (n_dense == 0) return;
    touched |= ~0ull >> (64 - (n_dense + kLanes - 1) / kLanes);
    is_whole = shared_count;
    for (int i = 0; i < kAdamBlock; i += kLanes) is_whole &= !any(~active(i));
  }

  TDNN_INLINE bool has_no_zero() const {
    Ints zeros = load(arrays.gradients) == 0.f;
    if (any(zeros)) return false;
    TDNN_UNROLL
    for (int i = kLanes; i < kAdamBlock; i += kLanes) zeros |= load(arrays.gradients + i) == 0.f;
    return !any(zeros);
  }

  TDNN_INLINE bool is_mostly_touched() const {
    Ints counts{};
    for (AdamBlock rest = *this; rest.touched;) counts -= active(rest.take_vector());
    int n = 0;
    for (int i = 0; i < kLanes; ++i) n += counts[i];
    return n >= kAdamMost;
  }

  // Where the first touched vector starts. It is then no longer listed.
  TDNN_INLINE int take_vector() {
    const int i = __builtin_ctzll(touched) * kLanes;
    touched &= touched - 1;
    return i;
  }
};

// While it updates one block, it prefetches just what a later block will need, a little at a time.
class Adam {
 public:
  explicit Adam(const AdamStep& s)
      : s_(s), log_beta1_(__builtin_logf(s.beta1)), log_beta2_(__builtin_logf(s.beta2)) {}

  // `far` are the gradients of a block that is yet to be scanned.
  TDNN_INLINE void update_block(AdamBlock block, AdamBlock ahead, const float* far) {
    if (block.is_whole && *block.shared_count > 0 && block.n_dense % kAdamBlock == 0) {
      return block.n_dense ? update_level<true>(block, far) : update_level<false>(block, far);
    }
    int n_fetched = 0;
    const auto fetch_some = [&](int) {
      if (n_fetched < kAdamBlock) prefetch(far + n_fetched), n_fetched += kLineFloats;
      if (ahead.touched) prefetch_vector(ahead.arrays.from(ahead.take_vector()));
    };
    if (block.is_whole) {
      update_whole(block, fetch_some);
    } else if (block.touched) {
      update_part(block, fetch_some);
    }
    while (ahead.touched || n_fetched < kAdamBlock) fetch_some(0);
  }

 private:
  static TDNN_INLINE void prefetch_vector(AdamArrays a) {
    prefetch(a.params);
    prefetch(a.first_moments);
    prefetch(a.second_moments);
    prefetch(a.steps);
  }

  static TDNN_INLINE Ints next_counts(Ints own, unsigned added) {
    return Ints(min(Uints(own) + added, Uints{} + 0x7ffffffe)) + 1;
  }

  // The usual dense block, which has one count and so is plain Adam. The processor prefetches it
  // best.
  template <bool IsDense>
  TDNN_INLINE void update_level(const AdamBlock& block, const float* far) {
    const Ints counts = next_counts(Ints{}, *block.shared_count);
    const Vec size = step_sizes(counts);
    *block.shared_count = counts[0];
    for (int line = 0; line < kAdamBlock; line += kLineFloats) {
      prefetch(far + line);
      TDNN_UNROLL
      for (int i = 0; i < kLineFloats; i += kLanes) {
        update(block.arrays.from(line + i), IsDense ? ~Ints{} : Ints{}, ~Ints{}, size);
      }
    }
  }

  template <class Meanwhile>
  TDNN_INLINE void update_whole(const AdamBlock& block, const Meanwhile& meanwhile) {
    const AdamArrays a = block.arrays;
    int& shared = *block.shared_count;
    const bool was_level = shared > 0;
    const unsigned added = was_level ? shared : 0u - shared;
    const Ints leader = Ints{} + (was_level ? 0 : a.steps[0]);
    Ints differs{};
    Vec size = step_sizes(next_counts(leader, added));
    for (int i = 0; i < kAdamBlock; i += kLanes) {
      meanwhile(i);
      if (!was_level) {
        differs |= load<Ints>(a.steps + i) != leader;
        size = step_sizes(next_counts(load<Ints>(a.steps + i), added));
      }
      update(a.from(i), block.dense(i), ~Ints{}, size);
    }
    shared = any(differs) ? -next_counts(Ints{}, added)[0] : next_counts(leader, added)[0];
  }

  // One loop finds the step sizes and another applies them. As one, its chain of dependent
  // operations is too long for the processor to overlap its turns.
  template <class Meanwhile>
  TDNN_INLINE void update_part(const AdamBlock& block, const Meanwhile& meanwhile) {
    const AdamArrays a = block.arrays;
    int* shared = block.shared_count;
    if (shared && *shared > 0) {
      __builtin_memset(a.steps, 0, sizeof(int) * kAdamBlock);
      *shared = -*shared;
    }
    const unsigned added = shared ? 0u - *shared : 0;
    const int is_shared = shared && block.is_mostly_touched();
    if (is_shared) *shared = -next_counts(Ints{}, added)[0];
    Vec sizes[kAdamBlock / kLanes];
    AdamBlock counted = block;
    if (is_shared) counted.touched = kAllVectors;
    while (counted.touched) {
      const int i = counted.take_vector();
      meanwhile(i);
      const Ints before = load<Ints>(a.steps + i);
      const Ints change = (before != 0x7fffffff) & (-block.active(i) - is_shared);
      if (any(change != 0)) store(a.steps + i, before + change);
      sizes[i / kLanes] = step_sizes(next_counts(before, added));
    }
    for (AdamBlock rest = block; rest.touched;) {
      const int i = rest.take_vector();
      update(a.from(i), block.dense(i), block.active(i), sizes[i / kLanes]);
    }
  }

  // Neighbours often have the same counts.
  TDNN_INLINE Vec step_sizes(Ints steps) {
    if (any(steps != last_steps_)) {
      const Vec k = to_floats(steps);
      last_steps_ = steps;
      last_sizes_ = s_.learning_rate * sqrt(-expm1_of_negative(k * log_beta2_));
      // The first moment's correction rounds to 1 early in training.
      const Vec exponent = k * log_beta1_;
      if (any(exponent > -17.f)) last_sizes_ /= -expm1_of_negative(exponent);
    }
    return last_sizes_;
  }

  TDNN_INLINE void update(AdamArrays a, Ints dense, Ints active, Vec size) const {
    const Vec w = load(a.params), old_m = load(a.first_moments), old_v = load(a.second_moments);
    Vec g = load(a.gradients);
    g = dense ? g + s_.l2_reg * w : g;
    const Vec m = s_.beta1 * old_m + (1 - s_.beta1) * g;
    const Vec v = s_.beta2 * old_v + (1 - s_.beta2) * g * g;
    store(a.params, active ? w - size * m / (sqrt(v) + s_.epsilon) : w);
    store(a.first_moments, active ? m : old_m);
    store(a.second_moments, active ? v : old_v);
  }

  const AdamStep s_;
  const float log_beta1_, log_beta2_;
  Ints last_steps_{};  // a count of 0 is never used
  Vec last_sizes_{};
};

inline void adam_step(const AdamStep& s, int* shared_steps, Index begin, Index end) {
  constexpr int kAhead = 2;  // blocks
  Adam adam(s);
  const AdamArrays all{s.params, s.gradients, s.first_moments, s.second_moments, s.steps};
  const auto scanned = [&](AdamArrays arrays, Index i) {
    AdamBlock block{arrays, shared_steps ? shared_steps + i / kAdamBlock : nullptr,
                    s.n_dense > i ? int(min<Index>(s.n_dense - i, kAdamBlock)) : 0};
    block.scan();
    return block;
  };
  const auto whole_block = [&](Index i) {
    return i + kAdamBlock <= end ? scanned(all.from(i), i) : AdamBlock{};
  };
  AdamBlock queue[kAhead];
  for (int k = 0; k < kAhead; ++k) queue[k] = whole_block(begin + k * kAdamBlock);
  Index i = begin;
  for (int k = 0; i + kAdamBlock <= end; i += kAdamBlock, k = (k + 1) % kAhead) {
    const AdamBlock block = queue[k];
    queue[k] = whole_block(i + kAhead * kAdamBlock);
    adam.update_block(block, queue[k],
                      s.gradients + min(i + 2 * kAhead * kAdamBlock, end - kAdamBlock));
  }
  if (i == end) return;

  // The last few go through a copy that is a whole block long.
  float params[kAdamBlock] = {}, gradients[kAdamBlock] = {}, first[kAdamBlock] = {},
        second[kAdamBlock] = {};
  int steps[kAdamBlock] = {};
  const auto copy = [&](auto* to, const auto* from) {
    __builtin_memcpy(to, from, sizeof *to * (end - i));
  };
  copy(params, s.params + i);
  copy(gradients, s.gradients + i);
  copy(first, s.first_moments + i);
  copy(second, s.second_moments + i);
  copy(steps, s.steps + i);
  const AdamArrays rest{params, gradients, first, second, steps};
  adam.update_block(scanned(rest, i), {}, gradients);
  copy(s.params + i, params);
  copy(s.first_moments + i, first);
  copy(s.second_moments + i, second);
  copy(s.steps + i, steps);
}

}  // namespace tdnn::cpu::TDNN_ISA
