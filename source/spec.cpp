#include "tiny_dpcpp_nn/spec.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>

namespace tdnn {
namespace {

constexpr int kMaxColumns = 1 << 16;
constexpr int kMaxWidth = 256;

void require_range(const char* name, Index value, Index low, Index high) {
  if (value >= low && value <= high) return;
  throw std::invalid_argument(std::string(name) + " must be from " + std::to_string(low) + " to " +
                              std::to_string(high) + ", but is " + std::to_string(value));
}

void require_positive(const char* name, float value) {
  if (value > 0 && std::isfinite(value)) return;
  throw std::invalid_argument(std::string(name) + " must be positive and finite, but is " +
                              std::to_string(value));
}

void validate_grid(const EncodingPart& grid) {
  require_range("a grid's n_inputs", grid.n_inputs, 1, kMaxAxes);
  require_range("n_active_levels", grid.n_active_levels, 0, std::numeric_limits<int>::max());
  require_range("a grid's number of levels", Index(grid.levels.size()), 1, 128);
  require_range("interpolation", int(grid.interpolation), 0, int(Interpolation::smoothstep));
  if (grid.count != 1 && grid.count != 2 && grid.count != 4 && grid.count != 8) {
    throw std::invalid_argument("a grid must have 1, 2, 4 or 8 features a level, but has " +
                                std::to_string(grid.count));
  }
  Index n_entries = 0;
  for (const GridLevel& level : grid.levels) {
    require_range("a level's first_entry", level.first_entry, n_entries, n_entries);
    require_range("a level's n_entries", level.n_entries, 1, Index(1) << 31);
    if (level.hashed && (level.n_entries & (level.n_entries - 1))) {
      throw std::invalid_argument("a hashed level's n_entries must be a power of two, but is " +
                                  std::to_string(level.n_entries));
    }
    n_entries += level.n_entries;
  }
}

void validate_axes(const EncodingPart& part, int n_inputs) {
  if (part.kind != EncodingKind::grid && part.kind != EncodingKind::spherical_harmonics) {
    throw std::invalid_argument("only a grid or spherical harmonics may have axes");
  }
  require_range("the first_input of a part with axes", part.first_input, 0, 0);
  require_range("a part's number of axes", Index(part.axes.size()), part.n_inputs, part.n_inputs);
  for (auto axis = part.axes.begin(); axis != part.axes.end(); ++axis) {
    require_range("an axis's input", axis->input, 0, n_inputs - 1);
    if (std::any_of(part.axes.begin(), axis,
                    [&](auto& other) { return other.input == axis->input; })) {
      throw std::invalid_argument("a part's axes must differ, but two have input " +
                                  std::to_string(axis->input));
    }
  }
}

}  // namespace

float NetworkSpec::factor_of(Activation kind) const {
  return kind == Activation::softplus ? softplus_beta : kind == Activation::sine ? sine_omega : 0;
}

LayerTable NetworkSpec::layers() const {
  int skips = 0;
  for (int layer : skip_layers) {
    require_range("a skip layer", layer, 1, std::min(n_hidden_layers - 1, LayerTable::kLastSkip));
    skips |= 1 << layer;
  }
  return {n_inputs, n_outputs, width, n_hidden_layers, skips, bias};
}

int NetworkSpec::padded_inputs() const { return LayerTable::padded(n_inputs); }
int NetworkSpec::padded_outputs() const { return LayerTable::padded(n_outputs); }
Index NetworkSpec::n_weights() const { return layers().n_weights(); }
Index NetworkSpec::n_params() const { return layers().n_params(); }

void NetworkSpec::validate() const {
  require_range("n_inputs", n_inputs, 1, kMaxColumns);
  require_range("n_hidden_layers", n_hidden_layers, 0, 1024);
  require_range("n_outputs", n_outputs, 1, n_hidden_layers ? kMaxColumns : kMaxWidth);
  if (n_hidden_layers) require_range("width", width, 1, kMaxWidth);
  require_range("activation", int(activation), 0, int(Activation::elu));
  require_range("output_activation", int(output_activation), 0, int(Activation::elu));
  require_positive("softplus_beta", softplus_beta);
  require_positive("sine_omega", sine_omega);
  layers();  // checks the skip layers
}

int EncodingPart::n_outputs() const {
  if (kind == EncodingKind::constant) return count;
  if (kind == EncodingKind::spherical_harmonics) return count * count;
  if (kind == EncodingKind::grid) return int(levels.size()) * count;
  return n_inputs * features_per_input(kind, count);
}

Index EncodingPart::n_params() const {
  if (kind != EncodingKind::grid || levels.empty()) return 0;
  return (levels.back().first_entry + levels.back().n_entries) * count;
}

int EncodingSpec::n_outputs() const {
  return parts.empty() ? 0 : parts.back().first_output + parts.back().n_outputs();
}

Index EncodingSpec::n_params() const {
  Index n = 0;
  for (const EncodingPart& part : parts) n += part.n_params();
  return n;
}

bool EncodingSpec::has_second_order() const { return true; }

void EncodingSpec::validate() const {
  require_range("n_inputs", n_inputs, 0, kMaxColumns);
  Index output = 0, param = 0;
  for (const EncodingPart& part : parts) {
    if (!is_known(part.kind)) {
      throw std::invalid_argument("a part's kind must be an EncodingKind, but is " +
                                  std::to_string(int(part.kind)));
    }
    require_range("a part's first_input", part.first_input, 0, n_inputs);
    require_range("a part's n_inputs", part.n_inputs, 0, n_inputs - part.first_input);
    require_range("a part's first_output", part.first_output, output, output);
    require_range("a part's count", part.count, 0, kMaxColumns / std::max(1, part.n_inputs));
    if (part.kind == EncodingKind::spherical_harmonics) {
      require_range("the n_inputs of spherical harmonics", part.n_inputs, 3, 3);
      require_range("the degree of spherical harmonics", part.count, 1, 8);
    }
    if (part.kind == EncodingKind::grid) {
      validate_grid(part);
      require_range("a grid's first_param", part.first_param, param, param);
    }
    if (!part.axes.empty()) validate_axes(part, n_inputs);
    output += part.n_outputs();
    param += part.n_params();
    require_range("the number of features", output, 0, kMaxColumns);
  }
}

}  // namespace tdnn
