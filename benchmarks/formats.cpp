#include "formats.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace benchmark {
namespace {

// Subnormal numbers share the exponent of the smallest normal one.
int exponent_of(const Format& f, double value) {
  return std::max(value == 0 ? -f.exponent_bias : std::ilogb(value), 1 - f.exponent_bias);
}

template <class Word>
Bytes encode_words(const Format& f, const Values& values) {
  Bytes bytes(values.size() * sizeof(Word));
  for (std::size_t i = 0; i < values.size(); i++) {
    const int exponent = exponent_of(f, values[i]);
    // The significand's leading 1, if it has one, carries into the exponent field.
    const auto significand =
        std::lrint(std::ldexp(std::abs(values[i]), f.mantissa_bits - exponent));
    const Word word = Word(std::signbit(values[i])) << (8 * sizeof(Word) - 1) |
                      ((Word(exponent + f.exponent_bias - 1) << f.mantissa_bits) + significand);
    std::memcpy(&bytes[i * sizeof(Word)], &word, sizeof(Word));
  }
  return bytes;
}

template <class Word>
Values decode_words(const Format& f, const Bytes& bytes) {
  Values values(bytes.size() / sizeof(Word));
  for (std::size_t i = 0; i < values.size(); i++) {
    Word word;
    std::memcpy(&word, &bytes[i * sizeof(Word)], sizeof(Word));
    const int all_ones = 2 * f.exponent_bias + 1;
    const int field = word >> f.mantissa_bits & all_ones;
    const int significand = (word & ((1 << f.mantissa_bits) - 1)) | (field > 0) << f.mantissa_bits;
    const double size =
        std::ldexp(significand, std::max(field, 1) - f.exponent_bias - f.mantissa_bits);
    values[i] = field == all_ones ? NAN : word >> (8 * sizeof(Word) - 1) ? -size : size;
  }
  return values;
}

}  // namespace

const Format& format(DType dtype) {
  static constexpr Format kFormats[] = {
      {"float32", 4, 23, 127}, {"half", 2, 10, 15}, {"bfloat16", 2, 7, 127}};
  return kFormats[int(dtype)];
}

double round_to(DType dtype, double value) {
  const int shift = format(dtype).mantissa_bits - exponent_of(format(dtype), value);
  return std::ldexp(std::nearbyint(std::ldexp(value, shift)), -shift);
}

Bytes encode(DType dtype, const Values& values) {
  const Format& f = format(dtype);
  return f.bytes == 2 ? encode_words<std::uint16_t>(f, values)
                      : encode_words<std::uint32_t>(f, values);
}

Values decode(DType dtype, const Bytes& bytes) {
  const Format& f = format(dtype);
  return f.bytes == 2 ? decode_words<std::uint16_t>(f, bytes)
                      : decode_words<std::uint32_t>(f, bytes);
}

}  // namespace benchmark
