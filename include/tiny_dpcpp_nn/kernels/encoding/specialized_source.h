// The source of the forward kernels that are built ahead of time. Specialisation constants describe
// the encoding, if there is one, and the driver's compiler drops all code that they do not reach.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/constants.h"
#include "tiny_dpcpp_nn/kernels/encoding/network_source.h"

namespace tdnn::kernels {

// Reads a SpecializedEncoding, field by field.
class SpecializedParts {
 public:
  static TDNN_DEVICE FusedShape shape() { return read<FusedShape, 0>(); }

  // Harmonics have a slot of their own, since theirs is most of the code. An empty slot meets no
  // tile.
  template <class Visit>
  static TDNN_DEVICE void for_each(Visit visit) {
    visit(KindOf<EncodingKind::spherical_harmonics, kMaxDegree>{}, part<0>());
    visit_from<1>(visit);
  }

 private:
  template <class Fields, int kFirst, int kField = 0>
  static TDNN_DEVICE Fields read(mlp::Array<int, sizeof(Fields) / sizeof(int)> fields = {}) {
    if constexpr (kField == sizeof(Fields) / sizeof(int)) {
      return bit_cast<Fields>(fields);
    } else {
      fields[kField] = arch::constant<kFirstEncodingConstant + kFirst + kField>(0);
      return read<Fields, kFirst, kField + 1>(fields);
    }
  }

  template <int kSlot>
  static TDNN_DEVICE FusedPart part() {
    return read<FusedPart, (sizeof(FusedShape) + kSlot * sizeof(FusedPart)) / sizeof(int)>();
  }

  template <int kSlot, class Visit>
  static TDNN_DEVICE void visit_from(Visit visit) {
    const FusedPart own = part<kSlot>();
    const EncodingKind kind = EncodingKind(own.kind);
    if (kind == EncodingKind::constant) visit(KindOf<EncodingKind::constant>{}, own);
    if (kind == EncodingKind::grid) visit(KindOf<EncodingKind::grid>{}, own);
    with_formula(kind, [&](auto formula) TDNN_INLINE { visit(formula, own); });
    if constexpr (kSlot + 1 < kSpecializedSlots) visit_from<kSlot + 1>(visit);
  }
};

struct SpecializedSource : mlp::RowSource {
  using Encoded = EncodedSource<SpecializedParts>;

  static TDNN_DEVICE bool has_encoding() { return SpecializedParts::shape().n_inputs; }

  // These kernels loop over their input's tiles. This gives each tile code of its own, in which
  // every column's formula and index are constants. A test for equality would be folded away too
  // early.
  template <class Use>
  static TDNN_DEVICE void with_constant(int tile, Use use) {
    TDNN_UNROLL
    for (int known = 0; known < SpecializedParts::shape().n_tiles; known++) {
      if (1 << tile & 1 << known) use(known);
    }
  }

  template <class C>
  static TDNN_DEVICE typename C::Tile load(const mlp::Pass& pass, const mlp::Rows<C>& x,
                                           Index first_row, int tile,
                                           const mlp::PrefetchBuffer& = {}) {
    if (!has_encoding()) return RowSource::load(pass, x, first_row, tile);
    typename C::Tile values{};
    with_constant(
        tile, [&](int known) TDNN_INLINE { values = Encoded::load(pass, x, first_row, known); });
    return values;
  }

  template <int kCount, class C>
  static TDNN_DEVICE void prefetch(const mlp::Pass& pass, const mlp::Rows<C>& x, Index first_row,
                                   const mlp::PrefetchBuffer& = {}) {
    if (!has_encoding()) RowSource::prefetch<kCount>(pass, x, first_row);
    Encoded::prefetch_words<kCount, C>(pass, first_row);
  }
};

}  // namespace tdnn::kernels
