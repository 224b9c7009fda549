// The backward tilings that NVIDIA's policy chooses from. They measured fastest on an H100.
#pragma once

#include "gpu/network/planner.h"

namespace tdnn::gpu {

// A tiling, and the networks that it suits. The setters are named after the fields of mlp::Tiling.
struct Candidate {
  int width = 0;
  mlp::Tiling tiling;
  bool must_hold_all = false;  // it does not suit a network with more panels than it holds

  constexpr Candidate tiles(int n) const { return with(&mlp::Tiling::tiles, n); }
  constexpr Candidate sub_groups(int n) const { return with(&mlp::Tiling::sub_groups, n); }
  constexpr Candidate groups(int n) const { return with(&mlp::Tiling::min_groups, n); }
  constexpr Candidate patch(int n_out, int n_in) const {
    return with(&mlp::Tiling::patch_out, n_out).with(&mlp::Tiling::patch_in, n_in);
  }
  constexpr Candidate resident() const { return with(&mlp::Tiling::resident, true); }
  constexpr Candidate kept() const { return with(&mlp::Tiling::kept, true); }
  constexpr Candidate carried(int n) const { return with(&mlp::Tiling::carried, n); }
  constexpr Candidate staggered() const { return with(&mlp::Tiling::staggered, true); }
  constexpr Candidate holds_up_to(int n) const { return with(&mlp::Tiling::held_panels, n); }
  constexpr Candidate holds_all(int n) const { return {width, holds_up_to(n).tiling, true}; }

  constexpr Candidate with(int mlp::Tiling::* field, int value) const {
    Candidate changed = *this;
    changed.tiling.*field = value;
    return changed;
  }
};

constexpr Candidate at_width(int width) { return {width, {}}; }
constexpr Candidate in_warp_groups(int width) {
  return at_width(width).with(&mlp::Tiling::warp_groups, true);
}

// Backward takes the first of these that suits the network and fits on a core. Holding the
// gradients gains most, then keeping the activations, then resident weights.
// clang-format off
constexpr Candidate kBackwardCandidates[] = {
  at_width(16).tiles(2).sub_groups(4).groups(4).resident().kept().holds_all(7),
  at_width(16).tiles(2).sub_groups(4).groups(2).resident().kept().holds_all(20),
  at_width(16).tiles(2).sub_groups(4).groups(2).resident().kept(),
  at_width(16).tiles(2).sub_groups(4).groups(2),

  at_width(32).tiles(2).sub_groups(4).groups(2).patch(2, 2).resident().kept().holds_all(5),
  at_width(32).tiles(2).sub_groups(4).groups(2).patch(2, 1).resident().kept().holds_all(9),
  at_width(32).sub_groups(4).groups(2).resident().kept().holds_all(20),
  at_width(32).tiles(2).sub_groups(4).resident().kept().holds_all(16),
  at_width(32).tiles(2).sub_groups(4).groups(2),

  in_warp_groups(64).sub_groups(4).groups(3).patch(1, 4).resident().kept().holds_all(3),
  in_warp_groups(64).sub_groups(4).groups(2).patch(1, 4).resident().kept().holds_all(5),
  in_warp_groups(64).tiles(2).sub_groups(4).groups(2).patch(1, 4).resident().kept().holds_all(3),
  in_warp_groups(64).sub_groups(8).patch(1, 2).resident().kept().holds_all(10),
  in_warp_groups(64).tiles(2).sub_groups(8).patch(1, 2).resident().kept().holds_all(6),
  at_width(64).tiles(2).sub_groups(4).groups(2).patch(2, 2).resident().kept().holds_all(3),
  at_width(64).sub_groups(4).groups(2).patch(2, 2).resident().kept().holds_all(5),
  at_width(64).tiles(2).sub_groups(8).patch(2, 1).resident().kept().holds_all(5),
  at_width(64).sub_groups(8).patch(2, 1).resident().kept().holds_all(10),
  at_width(64).sub_groups(4).patch(2, 2).resident().kept().holds_all(5),
  in_warp_groups(64).sub_groups(4).patch(1, 4).resident().kept().holds_up_to(4),
  in_warp_groups(64).tiles(2).sub_groups(4).patch(1, 4).resident().kept(),
  in_warp_groups(64).sub_groups(8).patch(1, 2).resident().holds_up_to(6).carried(2),
  in_warp_groups(64).sub_groups(8).patch(1, 2).resident().carried(8),
  at_width(64).sub_groups(8).patch(2, 1).kept().staggered(),
  at_width(64).tiles(2).sub_groups(8).patch(2, 1).resident().staggered(),
  at_width(64).tiles(2).sub_groups(8).patch(2, 1).staggered(),

  in_warp_groups(128).sub_groups(8).patch(1, 8).resident().kept().holds_up_to(2),
  in_warp_groups(128).sub_groups(8).patch(1, 8).resident().holds_up_to(1).carried(2).staggered(),
  in_warp_groups(128).sub_groups(8).patch(1, 8).resident().carried(4),
  at_width(128).sub_groups(8).patch(4, 2).resident().kept().holds_up_to(1).staggered(),
  at_width(128).sub_groups(8).patch(4, 2).kept().holds_up_to(1).staggered(),
  at_width(128).sub_groups(8).patch(4, 2),
  at_width(128).tiles(2).sub_groups(4).patch(4, 4).resident().kept(),
  at_width(128).tiles(2).sub_groups(4).patch(4, 4).resident(),
  at_width(128).tiles(2).sub_groups(4).patch(4, 4),
};
// clang-format on

}  // namespace tdnn::gpu
