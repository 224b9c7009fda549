#include "operations/arguments.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace tdnn {
namespace {

// A negative size stands for any.
std::string to_text(const std::vector<Index>& shape) {
  std::string text;
  for (const Index size : shape) {
    text += (text.empty() ? "" : ", ") + (size < 0 ? "n" : std::to_string(size));
  }
  return "[" + text + "]";
}

}  // namespace

void Arguments::require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

Arguments::Array Arguments::take(const char* name, Element element, Use use,
                                 std::initializer_list<Size> sizes) {
  Array array = next_array(name, element, use);
  if (!array.data) return array;
  const bool has_rank = array.shape.size() == sizes.size();
  std::vector<Index> wanted;
  for (const Size& size : sizes) {
    if (size.member && !std::count(known_sizes_.begin(), known_sizes_.end(), size.member)) {
      *size.member = has_rank ? array.shape[wanted.size()] : -1;
      known_sizes_.push_back(size.member);
    }
    wanted.push_back(size.member ? *size.member : size.value);
  }
  if (wanted != array.shape) {
    throw std::invalid_argument(std::string(name) + " must have shape " + to_text(wanted) +
                                ", but has " + to_text(array.shape));
  }
  return array;
}

Index Arguments::take_integer(const char* name, bool is_narrow) {
  const Index value = next_integer(name);
  if (is_narrow && value != int(value)) {
    throw std::invalid_argument(std::string(name) + " must fit in 32 bits, but is " +
                                std::to_string(value));
  }
  return value;
}

void Arguments::note_scalar(const void* member) {
  if (std::count(known_sizes_.begin(), known_sizes_.end(), member)) {
    throw std::logic_error("a scalar must come before the arrays whose size it is");
  }
  known_sizes_.push_back(member);
}

Arguments::Array Arguments::make(Element element, std::vector<Index> shape) {
  void* data = new_output(element, shape, zeroes_outputs_);
  return {data, element, shape.size() > 1 ? shape[1] : 1, std::move(shape)};
}

}  // namespace tdnn
