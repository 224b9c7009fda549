#include "reference.h"

#include <algorithm>

namespace tdnn::test {
namespace {

constexpr double kPi = 3.141592653589793;

Jet sigmoid(Jet z) { return pow(exp(z * -1) + 1, -1); }

Jet blob_integral(Jet u) {
  if (std::abs(u.number()) >= 1) return u.number() > 0 ? 1 : 0;
  return 15. / 16 * (u - 2. / 3 * u * u * u + 0.2 * u * u * u * u * u) + 0.5;
}

Jet one_blob(Jet x, int bin, int n_bins) {
  Jet sum;
  for (int shift : {-1, 0, 1}) {
    const Jet left = bin - (x + shift) * n_bins;
    sum = sum + blob_integral(left + 1) - blob_integral(left);
  }
  return sum;
}

double factorial(int n) { return std::tgamma(n + 1); }

// From the explicit sum for the derivatives of a Legendre polynomial.
Jet harmonic(int l, int signed_m, Jet x, Jet y, Jet z) {
  const int m = std::abs(signed_m);
  Jet polynomial, real = 1, imaginary;
  for (int k = 0; l - 2 * k - m >= 0; ++k) {
    Jet term = std::pow(-1, k + m) * factorial(2 * l - 2 * k) /
               (std::pow(2, l) * factorial(k) * factorial(l - k) * factorial(l - 2 * k - m));
    for (int i = 0; i < l - 2 * k - m; ++i) term = term * z;
    polynomial = polynomial + term;
  }
  for (int i = 0; i < m; ++i) {
    const Jet next = real * x - imaginary * y;
    imaginary = real * y + imaginary * x;
    real = next;
  }
  const double norm = (m ? 2 : 1) * (2 * l + 1) / (4 * kPi) * factorial(l - m) / factorial(l + m);
  return std::sqrt(norm) * polynomial * (signed_m >= 0 ? real : imaginary);
}

void append_level(const EncodingPart& grid, const GridLevel& level, const Jet* table, const Jet* x,
                  Jets& y) {
  const unsigned primes[] = {1, 2654435761, 805459861, 3674653429};
  const bool nearest = grid.interpolation == Interpolation::nearest;
  Jets features(grid.count);
  for (int corner = 0; corner < (nearest ? 1 : 1 << grid.n_inputs); ++corner) {
    Jet weight = 1;
    unsigned index = 0, stride = 1;
    for (int d = 0; d < grid.n_inputs; ++d, stride *= level.resolution) {
      const double position = std::fma(float(x[d].number()), level.scale, 0.5f);
      Jet t = (x[d] - x[d].number()) * level.scale + (position - std::floor(position));
      if (grid.interpolation == Interpolation::smoothstep) t = t * t * (3 - 2 * t);
      const unsigned upper = corner >> d & 1;
      const unsigned cell = unsigned(Index(std::floor(position))) + upper;
      index = level.hashed ? index ^ cell * primes[d] : index + cell * stride;
      if (!nearest) weight = weight * (upper ? t : 1 - t);
    }
    const Jet* entry = table + (level.first_entry + index % level.n_entries) * grid.count;
    for (int f = 0; f < grid.count; ++f) features[f] = features[f] + weight * entry[f];
  }
  y.insert(y.end(), features.begin(), features.end());
}

void append_features(const EncodingPart& part, Jet x, Jets& y) {
  if (part.kind == EncodingKind::identity) return y.push_back(x * part.scale + part.offset);
  for (int k = 0; k < part.count; ++k) {
    if (part.kind == EncodingKind::frequency) {
      y.push_back(sin(x * std::ldexp(kPi, k)));
      y.push_back(cos(x * std::ldexp(kPi, k)));
    } else if (part.kind == EncodingKind::triangle_wave) {
      const Jet phase = x * std::ldexp(0.5, k) + k / 4.;
      const Jet centred = phase - std::floor(phase.number()) - 0.5;
      y.push_back(centred * (centred.number() < 0 ? -4 : 4) - 1);
    } else {
      y.push_back(one_blob(x, k, part.count));
    }
  }
}

}  // namespace

Jet activate(const NetworkSpec& spec, Activation activation, Jet z) {
  const double beta = spec.softplus_beta;
  switch (activation) {
    case Activation::none: return z;
    case Activation::relu: return z.number() > 0 ? z : 0;
    case Activation::leaky_relu: return z.number() > 0 ? z : 0.01 * z;
    case Activation::silu: return z * sigmoid(z);
    case Activation::exponential: return exp(z);
    case Activation::sine: return sin(spec.sine_omega * z);
    case Activation::sigmoid: return sigmoid(z);
    case Activation::tanh: return 2 * sigmoid(2 * z) - 1;
    case Activation::softplus: return 1 / beta * log1p(exp(beta * z));
    case Activation::squareplus: return 0.05 * (10 * z + pow(100 * z * z + 4, 0.5));
    case Activation::gelu: return 0.5 * z * erfc(-std::sqrt(0.5) * z);
    case Activation::elu: return z.number() > 0 ? z : exp(z) - 1;
  }
  return z;
}

Jets evaluate(const NetworkSpec& spec, const Jets& params, Jets x, DType dtype) {
  x.resize(spec.padded_inputs(), spec.input_padding);
  const Jets input = x;
  Index weight = 0, bias = spec.n_weights();
  for (int layer = 0; layer <= spec.n_hidden_layers; ++layer) {
    const bool last = layer == spec.n_hidden_layers;
    if (std::count(spec.skip_layers.begin(), spec.skip_layers.end(), layer)) {
      x.insert(x.end(), input.begin(), input.end());
    }
    Jets y(last ? spec.n_outputs : spec.width);
    for (Jet& z : y) {
      if (spec.bias) z = params[bias++];
      for (const Jet& value : x) z = z + params[weight++] * value;
      z = activate(spec, last ? spec.output_activation : spec.activation, z);
      if (!last && dtype != DType::float32) z = z + (round_to(dtype, z.number()) - z.number());
    }
    x = y;
  }
  return x;
}

Jets evaluate(const EncodingSpec& spec, const Jets& params, Jets inputs, DType) {
  Jets y;
  for (const EncodingPart& part : spec.parts) {
    const Jet* x = inputs.data() + part.first_input;
    if (part.kind == EncodingKind::constant) {
      y.insert(y.end(), part.count, part.offset);
    } else if (part.kind == EncodingKind::grid) {
      for (const GridLevel& level : part.levels)
        append_level(part, level, &params[part.first_param], x, y);
    } else if (part.kind == EncodingKind::spherical_harmonics) {
      for (int l = 0; l < part.count; ++l) {
        for (int m = -l; m <= l; ++m)
          y.push_back(harmonic(l, m, 2 * x[0] - 1, 2 * x[1] - 1, 2 * x[2] - 1));
      }
    } else {
      for (int d = 0; d < part.n_inputs; ++d) append_features(part, x[d], y);
    }
  }
  return y;
}

}  // namespace tdnn::test
