// An encoding as the source of a network's input. Formulas and harmonics are computed in registers,
// and their gradient goes straight to the encoding's inputs.
//
// The network's x and dx hold only the columns of grids, whose tables have kernels of their own.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/fused_parts.h"
#include "tiny_dpcpp_nn/kernels/mlp/passes.h"

namespace tdnn::kernels {

// The fields of a FusedPart.
template <int... kFields>
struct PartOf {
  template <class Visit>
  static TDNN_DEVICE void visit_with(Visit visit) {
    constexpr FusedPart kPart{kFields...};
    visit(KindOf<EncodingKind(kPart.kind), kPart.count>{}, FusedPart{kFields...});
  }
};

// An encoding that a kernel is compiled for. `Shape` is the Fixed of a FusedShape.
template <class Shape, class... Parts>
struct FixedParts {
  static TDNN_DEVICE FusedShape shape() { return Shape::resolve(FusedShape{}); }

  // Calls visit(KindOf<its kind>{}, part) for each part in turn.
  template <class Visit>
  static TDNN_DEVICE void for_each(Visit visit) {
    (Parts::visit_with(visit), ...);
  }
};

template <class Parts>
struct EncodedSource {
  using Args = mlp::NoSourceArgs;

  static TDNN_DEVICE const Matrix& own_input(const mlp::Pass& pass) { return pass.encoded.x; }

  template <class C>
  static TDNN_DEVICE typename C::Tile load(const mlp::Pass& pass, const mlp::Rows<C>& x,
                                           Index first_row, int tile,
                                           const mlp::PrefetchBuffer& buffer = {}) {
    const auto words = [&](const FusedPart& part, const auto& at)
                           TDNN_INLINE { return from_words<C>(pass.encoded.features, part, at); };
    return load_with(words, pass, x, first_row, tile, buffer);
  }

  template <int kCount, class C>
  static TDNN_DEVICE void prefetch_words(const mlp::Pass& pass, Index first_row) {
    constexpr int kLineRows = arch::kLineBytes / 4, kLines = (kCount - 1) / kLineRows + 1;
    const WordColumns& from = pass.encoded.features;
    const Index row = first_row + arch::lane() % kLines * kLineRows;
    if (!Parts::shape().prefetches_words || row >= pass.end_row) return;
    TDNN_NO_UNROLL
    for (int column = arch::lane() / kLines; column < from.n_stored;
         column += C::Unit::kLanes / kLines) {
      arch::prefetch(from.words + (column * from.stride + int(row)));
    }
  }

  // words(part, at) gives a grid's share of the tile, if the shape reads words.
  template <class C, class Words>
  static TDNN_DEVICE typename C::Tile load_with(Words words, const mlp::Pass& pass,
                                                const mlp::Rows<C>& x, Index first_row, int tile,
                                                const mlp::PrefetchBuffer& buffer) {
    const TileAt<typename C::Unit> at{first_row, pass.end_row, tile, buffer};
    const auto [meets_grid, is_all_grid] = grids_in(at);
    const FusedShape shape = Parts::shape();
    const bool reads_rows = !shape.reads_words;
    if (reads_rows && is_all_grid) return x.load_tile(first_row, tile, 0);

    typename C::Sums sums{};
    typename C::Tile given{};  // which spares a tile of nothing else the way through float32
    Parts::for_each([&](auto kind, const FusedPart& part) TDNN_INLINE {
      if (!at.meets(part)) return;
      if constexpr (decltype(kind)::kKind == EncodingKind::grid) {
        if (!reads_rows) given = words(part, at);
        const typename C::Sums features =
            reads_rows ? from_rows(x, part, at) : mlp::unpack_tile<C>(given);
        TDNN_UNROLL
        for (int i = 0; i < C::kValues; i++) {
          if (at.has_column(part, i % at.kRun)) sums[i] = features[i];
        }
      } else {
        Fused<decltype(kind)>::fill(part, at, pass.encoded.x, sums);
      }
    });
    if (x.access && (shape.keeps_all || (shape.keeps_grids && meets_grid && !reads_rows))) {
      x.store(first_row, tile, sums);
    }
    return is_all_grid ? given : mlp::pack_tile<C>(sums);
  }

  template <int kCount, class C>
  static TDNN_DEVICE void prefetch(const mlp::Pass& pass, const mlp::Rows<C>& x, Index first_row,
                                   const mlp::PrefetchBuffer& buffer = {}) {
    const mlp::Rows<C> inputs{pass.encoded.x, mlp::kFloat32, Parts::shape().n_inputs, pass.end_row};
    if (!buffer.row_bytes) inputs.template prefetch<kCount>(first_row);
    prefetch_words<kCount, C>(pass, first_row);
    if (!Parts::shape().reads_words && x.access) x.template prefetch<kCount>(first_row);
  }

  template <class C>
  class Sink {
   public:
    TDNN_DEVICE void store(const mlp::Pass& pass, const mlp::Rows<C>& dx, Index first_row, int tile,
                           const typename C::Sums& sums, const mlp::PrefetchBuffer& buffer = {}) {
      const FusedShape shape = Parts::shape();
      const TileAt<typename C::Unit> at{first_row, pass.end_row, tile, buffer};
      if (grids_in(at).some) dx.store(first_row, tile, sums);
      if (!shape.has_dx) return;
      // The network's dx is kCollected only if there is no grid, so its room is free.
      const bool collects = at.kSharesRows && (dx.access & mlp::kCollected) && !shape.adds_to_dx &&
                            shape.n_inputs <= dx.n_columns;
      gradient_.dx = collects ? Matrix{dx.collected} : pass.encoded.dx;
      gradient_.n_collected = collects ? shape.n_inputs : 0;
      gradient_.adds = shape.adds_to_dx;
      Parts::for_each([&](auto kind, const FusedPart& part) TDNN_INLINE {
        if constexpr (decltype(kind)::kKind != EncodingKind::grid) {
          if (!at.meets(part)) return;
          Fused<decltype(kind)>::pull_back(part, at, pass.encoded.x, sums, gradient_);
          // Another lane may add the next part's term for the same input.
          if (at.kSharesRows && shape.adds_to_dx) arch::sync_sub_group();
        }
      });
      if (collects && tile == shape.n_tiles - 1) write_collected(pass.encoded.dx, at);
    }

   private:
    // Single elements from each lane would write every sector several times over.
    TDNN_DEVICE void write_collected(const Matrix& to, const TileAt<typename C::Unit>& at) const {
      using Run = Vec<float, 4>;
      const int n_columns = gradient_.n_collected, n_values = C::Unit::kRows * n_columns;
      const float* const values = static_cast<const float*>(gradient_.dx.data);
      float* const first = element_at<float>(to, at.first_row, 0);
      arch::sync_sub_group();
      if (at.first_row + C::Unit::kRows <= at.end_row && to.stride == n_columns &&
          is_aligned_for<4>(first)) {
        TDNN_UNROLL_BY(C::kUnroll)
        for (int start = 0; start < n_values / 4; start += C::Unit::kLanes) {
          const int i = start + arch::lane();
          if (i < n_values / 4)
            reinterpret_cast<Run*>(first)[i] = reinterpret_cast<const Run*>(values)[i];
        }
      } else {
        TDNN_NO_UNROLL
        for (int i = arch::lane(); i < n_values; i += C::Unit::kLanes) {
          const int row = i / n_columns;
          if (at.first_row + row < at.end_row) first[row * to.stride + i % n_columns] = values[i];
        }
      }
      arch::sync_sub_group();
    }

    InputGradient<typename C::Unit> gradient_;
  };

 private:
  template <class C, class At>
  static TDNN_DEVICE typename C::Sums from_rows(const mlp::Rows<C>& x, const FusedPart& part,
                                                const At& at) {
    typename C::Sums sums{};
    TDNN_UNROLL
    for (int i = 0; i < C::kValues; i++) {
      if (!at.has_column(part, i % at.kRun)) continue;  // nothing has written the other columns
      const int column = part.first_column + at.offset(part, i % at.kRun);
      const unsigned bits = *element_at<unsigned short>(x.matrix, at.row(i / at.kRun), column);
      sums[i] = arch::unpack(typename C::Format{}, bits)[0];
    }
    return sums;
  }

  template <class C, class At>
  static TDNN_DEVICE typename C::Tile from_words(const WordColumns& from, const FusedPart& part,
                                                 const At& at) {
    typename C::Tile words{};
    TDNN_UNROLL
    for (int i = 0; i < C::kValues; i += 2) {
      const int column = at.offset(part, i % at.kRun) >> 1;
      if (unsigned(column) < unsigned(from.n_stored)) {
        words[i / 2] = from.words[column * from.stride + int(at.row(i / at.kRun))];
      }
    }
    return words;
  }

  struct GridColumns {
    bool some, all;
  };

  template <class At>
  static TDNN_DEVICE GridColumns grids_in(const At& at) {
    GridColumns found{false, false};
    Parts::for_each([&](auto kind, const FusedPart& part) TDNN_INLINE {
      if constexpr (decltype(kind)::kKind == EncodingKind::grid) {
        found = {found.some || at.meets(part), found.all || at.is_inside(part)};
      }
    });
    return found;
  }
};

}  // namespace tdnn::kernels
