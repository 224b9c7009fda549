// What an operation's describe() calls, once for each argument in the caller's order, and once for
// each result. It fills the operation's members, and checks every shape on the way.
//
// An array is a pointer to float, int, Index, unsigned char or bool, and then it is contiguous. Or
// it is a Matrix of one or two dimensions, in any 32- or 16-bit float type and with any row stride.
//
// The array's sizes follow it. An Index member takes its value from the first array that names it.
// Later arrays must agree with it, as they must with any other number.
#pragma once

#include <initializer_list>
#include <type_traits>
#include <utility>
#include <vector>

#include "tiny_dpcpp_nn/types.h"

namespace tdnn {

class Arguments {
 public:
  // It starts as DType does. `any_float` is for a Matrix.
  enum class Element { float32, float16, bfloat16, int32, int64, uint8, boolean, any_float };
  enum class Use { input, optional, update };

  struct Array {
    void* data = nullptr;  // null if absent
    Element element = Element::float32;
    Index row_stride = 0;
    std::vector<Index> shape;
  };

  virtual ~Arguments() = default;

  template <class Field, class... Sizes>
  void input(const char* name, Field& field, Sizes&&... sizes) {
    assign(field, take(name, element_of(field), Use::input, {std::forward<Sizes>(sizes)...}));
  }

  // The caller may pass None, which leaves the array null and its sizes as they were.
  template <class Field, class... Sizes>
  void optional(const char* name, Field& field, Sizes&&... sizes) {
    assign(field, take(name, element_of(field), Use::optional, {std::forward<Sizes>(sizes)...}));
  }

  // Changed in place.
  template <class T, class... Sizes>
  void update(const char* name, T*& field, Sizes&&... sizes) {
    assign(field, take(name, element_of(field), Use::update, {std::forward<Sizes>(sizes)...}));
  }

  // A float, an int, an Index, a bool or an enum.
  template <class T>
  void scalar(const char* name, T& field) {
    if constexpr (std::is_floating_point_v<T>) {
      field = T(next_float(name));
    } else {
      field = T(take_integer(name, sizeof(T) < sizeof(Index)));
      note_scalar(&field);
    }
  }

  // A new array, which the operation must fill. A Matrix gets the type that its `dtype` holds.
  template <class Field, class... Sizes>
  void output(Field& field, Sizes... sizes) {
    output_if(true, field, sizes...);
  }

  // If it is not wanted, the array is null and the caller gets None.
  template <class Field, class... Sizes>
  void output_if(bool is_wanted, Field& field, Sizes... sizes) {
    if (!is_wanted) return omit_output();
    Element element = element_of(field);
    if constexpr (std::is_same_v<Field, Matrix>) element = Element(field.dtype);
    assign(field, make(element, {Index(sizes)...}));
  }

  // Whether the outputs that follow start as zeros, which costs a launch each.
  void zero_outputs(bool is_on) { zeroes_outputs_ = is_on; }

  // Throws std::invalid_argument, as every other check does.
  static void require(bool condition, const char* message);

 protected:
  // An empty array has an address all the same.
  virtual Array next_array(const char* name, Element element, Use use) = 0;
  virtual double next_float(const char* name) = 0;
  virtual Index next_integer(const char* name) = 0;
  virtual void* new_output(Element element, const std::vector<Index>& shape, bool is_zeroed) = 0;
  virtual void omit_output() = 0;

 private:
  struct Size {
    Size(Index& member) : value(member), member(&member) {}
    Size(const Index& number) : value(number) {}
    Index value;
    Index* member = nullptr;
  };

  Array take(const char* name, Element element, Use use, std::initializer_list<Size> sizes);
  Index take_integer(const char* name, bool is_narrow);
  void note_scalar(const void* member);
  Array make(Element element, std::vector<Index> shape);

  static Element element_of(const Matrix&) { return Element::any_float; }
  static Element element_of(const float*) { return Element::float32; }
  static Element element_of(const int*) { return Element::int32; }
  static Element element_of(const Index*) { return Element::int64; }
  static Element element_of(const unsigned char*) { return Element::uint8; }
  static Element element_of(const bool*) { return Element::boolean; }

  static void assign(Matrix& field, const Array& array) {
    field = {array.data, array.row_stride, DType(array.element)};
  }
  template <class T>
  static void assign(T*& field, const Array& array) {
    field = static_cast<T*>(array.data);
  }

  std::vector<const void*> known_sizes_;
  bool zeroes_outputs_ = false;
};

}  // namespace tdnn
