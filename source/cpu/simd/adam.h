// One step of Adam, with a step count for each parameter. kernels::Adam explains the shared counts.
#pragma once

#include "cpu/simd/math.h"

namespace tdnn::cpu::TDNN_ISA {

constexpr int kAdamBlock = 256, kAdamMost = kAdamBlock * 3 / 4;
constexpr unsigned kAllLines = (1u << kAdamBlock / kLineFloats) - 1;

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

// A block of parameters, and which of its cache lines a step changes.
struct AdamBlock {
  AdamArrays arrays;
  int* shared_count;  // may be null
  int n_params, n_dense;
  unsigned touched = 0;  // a bit for each line
  int n_touched = 0;     // parameters

  TDNN_INLINE Ints dense(int i) const { return lane_numbers() < n_dense - i; }

  // Calls visit(i) for the vector at each i of the touched lines, and meanwhile() once a line.
  template <class Visit, class Meanwhile>
  TDNN_INLINE void for_each_touched(const Visit& visit, const Meanwhile& meanwhile) const {
    for (AdamBlock rest = *this; rest.touched;) {
      const Index line = rest.take_line();
      meanwhile();
      TDNN_UNROLL
      for (int i = 0; i < kLineFloats; i += kLanes) visit(line + i);
    }
  }

  // Where the first touched line starts. It is then no longer listed.
  TDNN_INLINE int take_line() {
    const int i = __builtin_ctz(touched) * kLineFloats;
    touched &= touched - 1;
    return i;
  }
};

template <bool HasOptions>
class Adam {
 public:
  explicit Adam(const AdamCall& call)
      : s_(call.step),
        options_(call.options),
        bounds_(call.bounds),
        shared_steps_(call.shared_steps),
        corrections_(call.corrections),
        last_correction_(call.n_corrections - 1),
        log_beta1_(__builtin_logf(s_.beta1)),
        log_beta2_(__builtin_logf(s_.beta2)) {}

  // Blocks are scanned ahead of their update, so that just what they need can be prefetched.
  void run(Index begin, Index end) {
    constexpr int kAhead = 2;  // blocks
    const AdamArrays all{s_.params, s_.gradients, s_.first_moments, s_.second_moments, s_.steps};
    const auto whole_block = [&](Index i) {
      return i + kAdamBlock <= end ? scan(all.from(i), i) : AdamBlock{};
    };
    AdamBlock queue[kAhead];
    for (int k = 0; k < kAhead; ++k) queue[k] = whole_block(begin + k * kAdamBlock);
    Index i = begin;
    for (int k = 0; i + kAdamBlock <= end; i += kAdamBlock, k = (k + 1) % kAhead) {
      const AdamBlock block = queue[k];
      queue[k] = whole_block(i + kAhead * kAdamBlock);
      update_block(block, queue[k],
                   s_.gradients + min(i + 2 * kAhead * kAdamBlock, end - kAdamBlock));
    }
    if (i < end) update_last_block(all.from(i), i, end - i);
  }

 private:
  // The lanes that the step changes.
  template <bool IsPlainTable>
  TDNN_INLINE Ints active(const AdamBlock& block, int i) const {
    const Ints dense = block.dense(i), has_gradient = load(block.arrays.gradients + i) != 0.f;
    if (IsPlainTable) return has_gradient;
    if (!HasOptions) return dense | has_gradient;
    const Ints entries = options_.skips_zeros ? has_gradient : lane_numbers() < block.n_params - i;
    return (options_.steps_dense ? dense : Ints{}) |
           (options_.steps_tables ? entries & ~dense : Ints{});
  }

  TDNN_INLINE AdamBlock scan(AdamArrays arrays, Index first) const {
    const auto n_before = [&](Index end) {
      return end > first ? int(min<Index>(end - first, kAdamBlock)) : 0;
    };
    AdamBlock block{arrays, shared_steps_ ? shared_steps_ + first / kAdamBlock : nullptr,
                    n_before(s_.n_params), n_before(s_.n_dense)};
    if (!HasOptions && block.n_dense == kAdamBlock) {
      block.touched = kAllLines, block.n_touched = kAdamBlock;
    } else if (!HasOptions && block.n_dense == 0) {
      find_touched<true>(block);
    } else {
      find_touched<false>(block);
    }
    return block;
  }

  template <bool IsPlainTable>
  TDNN_INLINE void find_touched(AdamBlock& block) const {
    Ints counts{};
    for (int line = kAdamBlock - kLineFloats; line >= 0; line -= kLineFloats) {
      Ints in_line{};
      TDNN_UNROLL
      for (int i = 0; i < kLineFloats; i += kLanes)
        in_line += active<IsPlainTable>(block, line + i);
      counts -= in_line;
      block.touched = 2 * block.touched + any(in_line);
    }
    TDNN_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) block.n_touched += counts[lane];
  }

  // The last few parameters go through a copy that is a whole block long.
  void update_last_block(AdamArrays a, Index first, Index n) {
    float params[kAdamBlock] = {}, gradients[kAdamBlock] = {}, means[kAdamBlock] = {},
          squares[kAdamBlock] = {};
    int steps[kAdamBlock] = {};
    const auto copy = [n](auto* to, const auto* from) {
      __builtin_memcpy(to, from, sizeof *to * n);
    };
    copy(params, a.params);
    copy(gradients, a.gradients);
    copy(means, a.first_moments);
    copy(squares, a.second_moments);
    copy(steps, a.steps);
    update_block(scan({params, gradients, means, squares, steps}, first), {}, gradients);
    copy(a.params, params);
    copy(a.first_moments, means);
    copy(a.second_moments, squares);
    copy(a.steps, steps);
  }

  // Meanwhile it prefetches, a little at a time, the touched lines of the block `ahead`, and
  // `far`, the gradients of a block that is yet to be scanned.
  TDNN_INLINE void update_block(const AdamBlock& block, AdamBlock ahead, const float* far) {
    const bool is_whole = block.shared_count && block.n_touched == kAdamBlock;
    if (is_whole && *block.shared_count > 0) return update_with_one_count(block, far);
    int n_fetched = 0;
    const auto fetch_gradients = [&] { prefetch(far + n_fetched), n_fetched += kLineFloats; };
    const auto fetch_state = [&] {
      const AdamArrays a = ahead.arrays.from(ahead.take_line());
      __builtin_prefetch(a.params), __builtin_prefetch(a.steps);
      __builtin_prefetch(a.first_moments), __builtin_prefetch(a.second_moments);
    };
    const auto fetch_some = [&] {
      fetch_gradients();
      if (ahead.touched) fetch_state();
    };
    if (block.touched && !HasOptions && block.n_dense == 0 && corrections_) {
      update_with_own_counts<true>(block, is_whole, fetch_some);
    } else if (block.touched) {
      update_with_own_counts<false>(block, is_whole, fetch_some);
    }
    while (ahead.touched) fetch_state();
    while (n_fetched < kAdamBlock) fetch_gradients();
  }

  static TDNN_INLINE Ints next_counts(Ints own, unsigned added) {
    return Ints(min(Uints(own) + added, Uints{} + 0x7ffffffe)) + 1;
  }

  // The learning rate with its bias correction.
  TDNN_INLINE Vec rate_at(Ints counts) const {
    const Vec k = to_floats(counts);
    return s_.learning_rate * sqrt(-expm1_of_negative(k * log_beta2_)) /
           -expm1_of_negative(k * log_beta1_);
  }

  // The same from the table. A gather instruction is slower.
  template <int... Lane>
  TDNN_INLINE Vec rate_from(const unsigned* places, std::integer_sequence<int, Lane...>) const {
    return s_.learning_rate * Vec{corrections_[places[Lane]]...};
  }

  // The usual dense block, which is plain Adam.
  TDNN_INLINE void update_with_one_count(const AdamBlock& block, const float* far) {
    const Ints counts = next_counts(Ints{}, *block.shared_count);
    if (counts[0] != last_count_) last_count_ = counts[0], last_rate_ = rate_at(counts);
    const Vec rate = last_rate_;
    const AdamArrays a = block.arrays;
    *block.shared_count = counts[0];
    for (int line = 0; line < kAdamBlock; line += kLineFloats) {
      prefetch(far + line);
      __builtin_prefetch(a.params + line + 2 * kAdamBlock);
      __builtin_prefetch(a.first_moments + line + 2 * kAdamBlock);
      __builtin_prefetch(a.second_moments + line + 2 * kAdamBlock);
      TDNN_UNROLL
      for (int i = 0; i < kLineFloats; i += kLanes) {
        update(a.from(line + i), block.dense(line + i), ~Ints{}, rate);
      }
    }
  }

  // Its loops have no branch that depends on single entries, since those cannot be predicted.
  template <bool IsPlainTable, class Meanwhile>
  TDNN_INLINE void update_with_own_counts(AdamBlock block, bool is_whole,
                                          const Meanwhile& meanwhile) {
    const AdamArrays a = block.arrays;
    int* shared = block.shared_count;
    if (shared && *shared > 0) {
      __builtin_memset(a.steps, 0, sizeof(int) * kAdamBlock);
      *shared = -*shared;
    }
    const unsigned added = shared ? 0u - *shared : 0;
    const int is_shared = shared && block.n_touched >= kAdamMost;
    if (is_shared) block.touched = kAllLines;
    const Uints most = Uints{} + (IsPlainTable ? last_correction_ : ~0u);
    unsigned counts[kAdamBlock];  // before this step
    float rates[kAdamBlock];
    const auto count = [&](Index i) __attribute__((always_inline)) {
      const Ints own = load<Ints>(a.steps + i), change = active<IsPlainTable>(block, i) + is_shared;
      store(counts + i, min(Uints(own) + added, most));
      if (!is_whole) store(a.steps + i, own - ((own != 0x7fffffff) & change));
    };
    const auto find_rate = [&](Index i) __attribute__((always_inline)) {
      store(rates + i, IsPlainTable
                           ? rate_from(counts + i, std::make_integer_sequence<int, kLanes>{})
                           : rate_at(next_counts(load<Ints>(counts + i), 0)));
    };
    const auto step = [&](Index i) __attribute__((always_inline)) {
      const Ints dense = IsPlainTable ? Ints{} : block.dense(i);
      update(a.from(i), dense, active<IsPlainTable>(block, i), load(rates + i));
    };
    // As one loop, these make a chain too long for the processor to overlap with the next.
    block.for_each_touched(count, [] {});
    block.for_each_touched(find_rate, [] {});
    block.for_each_touched(step, meanwhile);
    if (!is_shared) return;
    Ints differs = is_whole ? Ints{} : ~Ints{};
    for (int i = 0; is_whole && i < kAdamBlock; i += kLanes) {
      differs |= load<Ints>(a.steps + i) != a.steps[0];
    }
    *shared =
        any(differs) ? -next_counts(Ints{}, added)[0] : next_counts(Ints{} + a.steps[0], added)[0];
  }

  static TDNN_INLINE Vec clamp(Vec x, float low, float high) {
    return at_most(at_least(x, low), high);
  }

  TDNN_INLINE void update(AdamArrays a, Ints dense, Ints active, Vec rate) const {
    const kernels::AdamOptions& o = options_;
    const Vec w = load(a.params), old_m = load(a.first_moments), old_v = load(a.second_moments);
    Vec g = load(a.gradients);
    g = dense ? g + s_.l2_reg * w : HasOptions ? g + o.table_l2_reg * w : g;
    if (HasOptions && o.max_gradient) g = clamp(g, -o.max_gradient, o.max_gradient);
    const Vec m = beta1_ * old_m + rest1_ * g;
    const Vec v = beta2_ * old_v + rest2_ * g * g;
    const Vec divisor = sqrt(v) + epsilon_;
    Vec stepped = w - rate * m / divisor;
    if (HasOptions) {
      rate = dense ? rate : rate * o.table_rate_factor;
      const Vec factor =
          bounds_.high ? clamp(rate / divisor, bounds_.low, bounds_.high) : rate / divisor;
      const Vec sign = to_floats((w < 0.f) - (w > 0.f));
      stepped = w - (factor * m + rate * (o.relative_decay * w + o.absolute_decay * sign));
      if (o.max_weight) stepped = clamp(stepped, -o.max_weight, o.max_weight);
    }
    store(a.params, active ? stepped : w);
    store(a.first_moments, active ? m : old_m);
    store(a.second_moments, active ? v : old_v);
  }

  const AdamStep s_;
  const kernels::AdamOptions options_;
  const kernels::AdamBounds bounds_;
  int* const shared_steps_;
  const float* const corrections_;
  const unsigned last_correction_;
  const float log_beta1_, log_beta2_;
  // As vectors, or each use would load and spread them again.
  const Vec beta1_ = splat(s_.beta1), rest1_ = 1 - beta1_, beta2_ = splat(s_.beta2),
            rest2_ = 1 - beta2_, epsilon_ = splat(s_.epsilon);
  int last_count_ = 0;  // of a block with one count
  Vec last_rate_{};
};

inline void adam_step(const AdamCall& call, Index begin, Index end) {
  call.has_options ? Adam<true>(call).run(begin, end) : Adam<false>(call).run(begin, end);
}

}  // namespace tdnn::cpu::TDNN_ISA
