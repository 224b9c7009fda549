// An encoding's parts inside a network's kernel: their share of a tile of its input, and of the
// gradient of the encoding's inputs.
//
// A lane holds runs of adjacent columns. Where four lanes share a row, a column's input and index
// differ by lane, and nothing branches on them. Otherwise they are the same in all lanes.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/formulas.h"
#include "tiny_dpcpp_nn/kernels/encoding/spherical_harmonics.h"
#include "tiny_dpcpp_nn/kernels/mlp/prefetch_buffer.h"

namespace tdnn::kernels {

// The rows and columns of one tile, as a lane sees them.
template <class Unit>
struct TileAt {
  static constexpr int kRun = Unit::kRun, kRuns = Unit::kRuns;
  static constexpr bool kSharesRows = kRun < 16;

  Index first_row;
  Index end_row;
  int tile;
  mlp::PrefetchBuffer buffer{};  // of the encoding's inputs

  TDNN_DEVICE int begin() const { return 16 * tile; }
  TDNN_DEVICE int end() const { return 16 * tile + 16; }
  TDNN_DEVICE bool has_row(int run) const { return first_row + Unit::row(run) < end_row; }
  // Rows past the end repeat the last one.
  TDNN_DEVICE Index row(int run) const {
    return has_row(run) ? first_row + Unit::row(run) : end_row - 1;
  }
  TDNN_DEVICE float input(const Matrix& x, int run, int column) const {
    if (buffer.row_bytes) return buffer.at(Unit::row(run), column);
    return arch::load_unchanging(element_at<float>(x, row(run), 0), column);
  }
  TDNN_DEVICE bool meets(const FusedPart& part) const {
    return part.first_column < end() && part.end_column > begin();
  }
  TDNN_DEVICE bool is_inside(const FusedPart& part) const {
    return part.first_column <= begin() && part.end_column >= end();
  }
  // The column of a run's i-th value, counted from the part's first.
  TDNN_DEVICE int offset(const FusedPart& part, int i) const {
    return begin() - part.first_column + Unit::column() + i;
  }
  TDNN_DEVICE bool has_column(const FusedPart& part, int i) const {
    return is_inside(part) ||
           unsigned(offset(part, i)) < unsigned(part.end_column - part.first_column);
  }
  // Whether a run holds this column. It is then value `column % kRun`.
  TDNN_DEVICE bool holds(int column) const {
    return tile == column / 16 && Unit::column() == column % 16 / kRun * kRun;
  }
};

// The gradient of the encoding's inputs, and the sums for those whose columns go on in the next
// tile.
template <class Unit>
struct InputGradient {
  Matrix dx;
  bool adds;
  int n_collected = 0;  // if not 0, dx is in local memory: the tile's rows, of this many inputs
  float carried[Unit::kRuns][4] = {};  // a formula's, then those of harmonics

  TDNN_DEVICE void write(const TileAt<Unit>& at, int run, int input, float value) const {
    if (n_collected) {
      static_cast<float*>(dx.data)[Unit::row(run) * n_collected + input] = value;
    } else if (at.has_row(run)) {
      store_input_gradient(dx, at.row(run), input, value, adds);
    }
  }

  // Writes a carried sum, over all lanes of its row.
  TDNN_DEVICE void flush(const TileAt<Unit>& at, int run, int slot, int input) {
    float sum = carried[run][slot];
    TDNN_UNROLL
    for (int mask = 1; mask < 16 / Unit::kRun; mask *= 2) sum += arch::shuffle_xor(sum, mask);
    if (Unit::column() == 0) write(at, run, input, sum);
    carried[run][slot] = 0;
  }
};

template <class Kind>
struct Fused {
  static constexpr EncodingKind kKind = Kind::kKind;

  // Calls visit(i, whether the part has that column, its input, its index) for each value of a run
  // that starts a granule.
  template <class Unit, class Visit>
  static TDNN_DEVICE void for_each_granule(const FusedPart& part, const TileAt<Unit>& at,
                                           Visit visit) {
    const unsigned per_input = features_per_input(kKind, part.count) / part.granule;
    TDNN_UNROLL
    for (int i = 0; i < Unit::kRun; i += part.granule) {
      const bool is_inside = at.has_column(part, i);
      if (!at.kSharesRows && !is_inside) continue;
      const unsigned granule = is_inside ? unsigned(at.offset(part, i)) / part.granule : 0;
      visit(i, is_inside, part.inputs[0] + int(granule / per_input),
            int(granule % per_input) * part.granule);
    }
  }

  static TDNN_DEVICE Feature feature(const FusedPart& part, float x, int index) {
    const FormulaSettings settings{part.count, bit_cast<float>(part.scale_bits),
                                   bit_cast<float>(part.offset_bits)};
    return Formula<kKind>::template at<FastMath>(settings, x, index);
  }

  template <class Unit>
  static TDNN_DEVICE void fill(const FusedPart& part, const TileAt<Unit>& at, const Matrix& x,
                               typename Unit::Sums& sums) {
    for_each_granule(part, at, [&](int i, bool is_inside, int input, int index) TDNN_INLINE {
      TDNN_UNROLL
      for (int r = 0; r < Unit::kRuns; r++) {
        const float value = at.input(x, r, input);
        TDNN_UNROLL
        for (int j = 0; j < part.granule; j++) {
          float& sum = sums[r * Unit::kRun + i + j];
          const float own = feature(part, value, index + j).value;
          sum = is_inside ? own : sum;
        }
      }
    });
  }

  template <class Unit>
  static TDNN_DEVICE void pull_back(const FusedPart& part, const TileAt<Unit>& at, const Matrix& x,
                                    const typename Unit::Sums& dy, InputGradient<Unit>& gradient) {
    const int per_input = features_per_input(kKind, part.count);
    const bool spans_lanes = at.kSharesRows && per_input > part.granule;
    typename Unit::Sums terms;
    for_each_granule(part, at, [&](int i, bool is_inside, int input, int index) TDNN_INLINE {
      TDNN_UNROLL
      for (int r = 0; r < Unit::kRuns; r++) {
        const float value = at.input(x, r, input);
        float sum = at.kSharesRows ? 0 : gradient.carried[r][0];
        TDNN_UNROLL
        for (int j = 0; j < part.granule; j++) {
          sum += dy[r * Unit::kRun + i + j] * feature(part, value, index + j).slope;
        }
        const bool is_last = index + part.granule == per_input;
        if (!spans_lanes && is_inside && is_last) gradient.write(at, r, input, sum);
        if constexpr (TileAt<Unit>::kSharesRows) {
          terms[r * Unit::kRun + i] = sum;
        } else {
          gradient.carried[r][0] = is_last ? 0 : sum;
        }
      }
    });
    if constexpr (TileAt<Unit>::kSharesRows) {
      if (spans_lanes) sum_across_lanes(part, at, per_input, terms, gradient);
    }
  }

 private:
  // `terms` has a sum for each granule, in the place of its first column.
  template <class Unit>
  static TDNN_DEVICE void sum_across_lanes(const FusedPart& part, const TileAt<Unit>& at,
                                           int per_input, const typename Unit::Sums& terms,
                                           InputGradient<Unit>& gradient) {
    const int begin = at.begin() - part.first_column, end = at.end() - part.first_column;
    const int first = begin > 0 ? begin / per_input : 0;
    TDNN_UNROLL
    for (int n = 0; n < 14 / per_input + 2; n++) {  // the most inputs that 16 columns can meet
      const int start = (first + n) * per_input;
      if (start >= end || start >= part.end_column - part.first_column) continue;
      TDNN_UNROLL
      for (int r = 0; r < Unit::kRuns; r++) {
        TDNN_UNROLL
        for (int i = 0; i < Unit::kRun; i += part.granule) {
          const bool is_own = unsigned(at.offset(part, i) - start) < unsigned(per_input);
          gradient.carried[r][0] += is_own ? terms[r * Unit::kRun + i] : 0;
        }
        if (start + per_input <= end) gradient.flush(at, r, 0, part.inputs[0] + first + n);
      }
    }
  }
};

template <int kCount>
struct Fused<KindOf<EncodingKind::constant, kCount>> {
  template <class Unit>
  static TDNN_DEVICE void fill(const FusedPart& part, const TileAt<Unit>& at, const Matrix&,
                               typename Unit::Sums& sums) {
    TDNN_UNROLL
    for (int i = 0; i < Unit::kRuns * Unit::kRun; i++) {
      if (at.has_column(part, i % Unit::kRun)) sums[i] = bit_cast<float>(part.offset_bits);
    }
  }

  template <class... Unused>
  static TDNN_DEVICE void pull_back(const Unused&...) {}
};

// A lane computes all of the tile's harmonics for its rows, and keeps its own. They share so much
// that this is cheaper than a lane's own would be with no constant index.
template <int kDegree>
struct Fused<KindOf<EncodingKind::spherical_harmonics, kDegree>> {
  // Calls visit(whether the lane holds it, its place in the run, the harmonic) for each of the
  // tile.
  template <class Unit, class Visit>
  static TDNN_DEVICE void for_each(const FusedPart& part, const TileAt<Unit>& at, const Matrix& x,
                                   int run, Visit visit) {
    float input[3];
    TDNN_UNROLL
    for (int d = 0; d < 3; d++) {
      input[d] = at.input(x, run, part.inputs[d]);
    }
    const int n = part.count * part.count;
    Harmonics<float>(input).template for_each_run<kDegree>(
        n, [&](int first, const Harmonic<float>* four) TDNN_INLINE {
          TDNN_UNROLL
          for (int i = 0; i < kStoreRun; i++) {
            const int column = part.first_column + first + i;
            if (first + i < n && column / 16 == at.tile)
              visit(at.holds(column), run * Unit::kRun + column % Unit::kRun, four[i]);
          }
        });
  }

  template <class Unit>
  static TDNN_DEVICE void fill(const FusedPart& part, const TileAt<Unit>& at, const Matrix& x,
                               typename Unit::Sums& sums) {
    TDNN_UNROLL
    for (int r = 0; r < Unit::kRuns; r++) {
      for_each(part, at, x, r,
               [&](bool is_own, int i, const Harmonic<float>& harmonic)
                   TDNN_INLINE { sums[i] = is_own ? harmonic.value : sums[i]; });
    }
  }

  template <class Unit>
  static TDNN_DEVICE void pull_back(const FusedPart& part, const TileAt<Unit>& at, const Matrix& x,
                                    const typename Unit::Sums& dy, InputGradient<Unit>& gradient) {
    TDNN_UNROLL
    for (int r = 0; r < Unit::kRuns; r++) {
      for_each(part, at, x, r,
               [&](bool is_own, int i, const Harmonic<float>& harmonic) TDNN_INLINE {
                 const float factor = is_own ? dy[i] : 0;
                 TDNN_UNROLL
                 for (int d = 0; d < 3; d++) {
                   float& sum = gradient.carried[r][1 + d];
                   sum = arch::fma(factor, harmonic.slopes[d], sum);
                 }
               });
      if (part.end_column > at.end()) continue;
      TDNN_UNROLL
      for (int d = 0; d < 3; d++) gradient.flush(at, r, 1 + d, part.inputs[d]);
    }
  }
};

}  // namespace tdnn::kernels
