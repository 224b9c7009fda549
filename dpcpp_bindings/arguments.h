// Turns the addresses and sizes that Python sends into arguments of the C++ API, checking each.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>

#include "tiny_dpcpp_nn/model.h"

namespace tdnn::bindings {

using Address = std::uintptr_t;
// Address, number of 4-byte elements.
using VectorView = std::pair<Address, Index>;
// Address, rows, columns, row stride, DType.
using MatrixView = std::tuple<Address, Index, Index, Index, int>;

[[noreturn]] inline void refuse(const char* name, const std::string& reason) {
  throw std::invalid_argument(std::string(name) + " " + reason);
}

// An empty tensor has no address, yet null would mean that the argument is absent.
inline void* checked_address(const char* name, Address address, bool empty, int element_bytes) {
  alignas(256) static char placeholder;
  if (empty) return &placeholder;
  if (!address) refuse(name, "has no storage");
  if (address % element_bytes) {
    refuse(name, "must be aligned to " + std::to_string(element_bytes) + " bytes");
  }
  return reinterpret_cast<void*>(address);
}

template <class T = float>
T* checked_vector(const char* name, const VectorView& view, Index n_expected) {
  const auto [address, n] = view;
  if (n != n_expected) {
    refuse(name,
           "must have " + std::to_string(n_expected) + " elements, but has " + std::to_string(n));
  }
  return static_cast<T*>(checked_address(name, address, n == 0, sizeof(T)));
}

// The matrices of one call that have the same shape and the same choice of types.
struct MatrixRule {
  Index n_rows;
  Index n_columns;
  DType dtype;  // allowed beside float32

  Matrix input(const char* name, const std::optional<MatrixView>& view) const {
    if (!view) return {};
    const auto [address, rows, columns, stride, code] = *view;
    if (rows != n_rows || columns != n_columns || rows < 0) {
      refuse(name,
             "must have shape " + shape(n_rows, n_columns) + ", but has " + shape(rows, columns));
    }
    if (stride < 0) refuse(name, "must not have a negative stride");
    const DType type = DType(code);
    if (type != DType::float32 && type != dtype) refuse(name, "has a dtype that this model lacks");
    const int element_bytes = type == DType::float32 ? 4 : 2;
    return {checked_address(name, address, rows * columns == 0, element_bytes), stride, type};
  }

  Matrix output(const char* name, const std::optional<MatrixView>& view) const {
    const Matrix matrix = input(name, view);
    if (view && n_rows > 1 && matrix.stride < n_columns) refuse(name, "has rows that overlap");
    return matrix;
  }

  static std::string shape(Index rows, Index columns) {
    return "[" + std::to_string(rows) + ", " + std::to_string(columns) + "]";
  }
};

// Sets what forward keeps for backward: the features or, in a view of its own width, memory for the
// features of all rows and then for their slopes.
template <class Call>
void set_kept(Call& call, const Model& model, const std::optional<MatrixView>& view) {
  const Index stride = model.feature_stride(), width = stride + model.n_slopes();
  const bool has_slopes = view && model.n_slopes() && std::get<2>(*view) == width;
  const int n_features = model.spec().n_features(), size = model.dtype() == DType::float32 ? 4 : 2;
  const MatrixRule rule{call.n_rows, has_slopes ? width : n_features + model.n_kept(),
                        model.dtype()};
  const Matrix kept = call.features = std::is_same_v<Call, EncodedForward>
                                          ? rule.output("features", view)
                                          : rule.input("features", view);
  call.only_grids = true;
  if (view && !has_slopes && model.n_kept()) {  // the network's columns follow the features
    call.kept = {static_cast<char*>(kept.data) + n_features * size, kept.stride, kept.dtype};
  }
  if (!has_slopes) return;
  const Index offset = call.n_rows * stride * (kept.dtype == DType::float32 ? 4 : 2);
  call.features = {stride ? kept.data : nullptr, stride, kept.dtype};
  call.slopes = {static_cast<char*>(kept.data) + offset, 0, kept.dtype};
}

struct CallRules {
  MatrixRule inputs, outputs;

  CallRules(const Model& model, Index n_rows)
      : inputs{n_rows, model.spec().n_inputs(),
               model.spec().encoding ? DType::float32 : model.dtype()},
        outputs{n_rows, model.spec().n_outputs(), model.dtype()} {}
};

}  // namespace tdnn::bindings
