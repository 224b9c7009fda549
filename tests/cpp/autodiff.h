// Automatic differentiation in float64, so that the reference states no derivative of its own.
#pragma once

#include <cmath>
#include <vector>

namespace tdnn::test {

// Reverse mode. Node 0 takes the gradients of all constants.
struct Node {
  int a, b;
  double by_a, by_b;
};
inline std::vector<Node> tape(1);

struct Var {
  double value;
  int node = 0;
  Var(double constant = 0) : value(constant) {}
  Var(double result, Node origin) : value(result), node(int(tape.size())) {
    tape.push_back(origin);
  }
};

inline Var leaf(double value) { return {value, {}}; }
inline Var unary(Var x, double value, double slope) { return {value, {x.node, 0, slope, 0}}; }
inline Var operator+(Var a, Var b) { return {a.value + b.value, {a.node, b.node, 1, 1}}; }
inline Var operator*(Var a, Var b) {
  return {a.value * b.value, {a.node, b.node, b.value, a.value}};
}
inline Var exp(Var x) { return unary(x, std::exp(x.value), std::exp(x.value)); }
inline Var log1p(Var x) { return unary(x, std::log1p(x.value), 1 / (1 + x.value)); }
constexpr double kErfcSlope = -1.1283791670955126;  // at 0
inline Var erfc(Var x) {
  return unary(x, std::erfc(x.value), kErfcSlope * std::exp(-x.value * x.value));
}
inline Var sin(Var x) { return unary(x, std::sin(x.value), std::cos(x.value)); }
inline Var cos(Var x) { return unary(x, std::cos(x.value), -std::sin(x.value)); }
inline Var pow(Var x, double p) {
  return unary(x, std::pow(x.value, p), p * std::pow(x.value, p - 1));
}

// The gradient of `result`, by node.
inline std::vector<double> gradients(Var result) {
  std::vector<double> of(tape.size());
  of[result.node] = 1;
  for (int i = result.node; i > 0; --i) {
    of[tape[i].a] += of[i] * tape[i].by_a;
    of[tape[i].b] += of[i] * tape[i].by_b;
  }
  return of;
}

// Forward mode on top: a value and its derivative along one direction.
struct Jet {
  Var value, tangent;
  Jet(double constant = 0) : value(constant) {}
  Jet(Var v, Var t = 0) : value(v), tangent(t) {}
  double number() const { return value.value; }
};

inline Jet operator+(Jet a, Jet b) { return {a.value + b.value, a.tangent + b.tangent}; }
inline Jet operator*(Jet a, Jet b) {
  return {a.value * b.value, a.value * b.tangent + a.tangent * b.value};
}
inline Jet operator-(Jet a, Jet b) { return a + b * -1; }
inline Jet exp(Jet x) { return {exp(x.value), exp(x.value) * x.tangent}; }
inline Jet log1p(Jet x) { return {log1p(x.value), pow(x.value + 1, -1) * x.tangent}; }
inline Jet erfc(Jet x) {
  return {erfc(x.value), exp(x.value * x.value * -1) * kErfcSlope * x.tangent};
}
inline Jet sin(Jet x) { return {sin(x.value), cos(x.value) * x.tangent}; }
inline Jet cos(Jet x) { return {cos(x.value), sin(x.value) * x.tangent * -1}; }
inline Jet pow(Jet x, double p) { return {pow(x.value, p), pow(x.value, p - 1) * p * x.tangent}; }

}  // namespace tdnn::test
