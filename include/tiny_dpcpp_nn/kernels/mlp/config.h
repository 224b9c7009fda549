// The compile-time description of a network kernel.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/matrix.h"
#include "tiny_dpcpp_nn/kernels/mlp/tiling.h"

// Unrolls a loop whose count comes from the shape, by a factor that the kernel's Config names.
#define TDNN_PRAGMA(text) _Pragma(#text)
#define TDNN_UNROLL_BY(factor) TDNN_PRAGMA(unroll(factor))

namespace tdnn::kernels::mlp {

// An array that can be passed by value.
template <class T, int N>
struct Array {
  T values[N];
  TDNN_DEVICE T& operator[](int i) { return values[i]; }
  TDNN_DEVICE const T& operator[](int i) const { return values[i]; }
};

// `Plan` has the members of Planned, and `ShapeResolver` is Fixed or Specialized.
template <class MatrixUnit, int kWidth, class Plan, class ShapeResolver>
struct Config {
  using Unit = MatrixUnit;
  using Format = typename Unit::Format;
  using Sums = typename Unit::Sums;
  using Tile = typename Unit::Tile;
  using Resolver = ShapeResolver;

  static constexpr Tiling kTiling = Plan::kTiling;
  static constexpr int kTiles = kTiling.tiles;
  static constexpr int kSubGroups = kTiling.sub_groups;
  static constexpr int kHiddenTiles = kWidth / 16;
  static constexpr int kValues = Unit::kRun * Unit::kRuns;  // of a tile, in one lane
  static constexpr int kThreads = kSubGroups * Unit::kLanes;
  static constexpr bool kWarpGroups = Unit::kWarps > 1;
  static constexpr bool kResident = kTiling.resident;
  static constexpr bool kPrefetch = kTiling.prefetch;
  static constexpr int kUnroll = Plan::kUnroll;
  static constexpr bool kIsFixed = Plan::kIsFixed;
  // Without warp groups, the widest layers are thousands of instructions each.
  static constexpr int kLayerUnroll = kWidth == 128 && !kWarpGroups ? 1 : kUnroll;

  // A sub-group's samples: one tile of their features, and the full width.
  using Column = Sums[kTiles];
  using Tiles = Tile[kTiles];
  using HiddenSums = Column[kHiddenTiles];
  using Hidden = Array<Tiles, kHiddenTiles>;
};

// An offset that all lanes share. Intel's compiler adds to this one where it is used. It would
// otherwise work out each address ahead of the loops, and spill them.
template <class C>
TDNN_DEVICE unsigned late_offset(int offset) {
  return C::kIsFixed || C::Unit::kLanes == 32 ? offset : arch::shuffle(offset, 0);
}

// The plan of a kernel that is compiled for one model.
template <int... kFields>
struct Planned {
  static constexpr Tiling kTiling{kFields...};
  static constexpr bool kIsFixed = true;  // the sizes are constants
  static constexpr int kUnroll = 16;
};

}  // namespace tdnn::kernels::mlp
