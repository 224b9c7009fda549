// The figures of a case, for people and as JSON.
#pragma once

#include "devices.h"

namespace benchmark {

struct Measurement {
  Case c;
  Index iterations = 0;
  double seconds = 0;  // of all iterations
  double error = 0;
  bool verified = false;
};

void print_configuration(const Device& device, const Case& c);
void print_measurement(const Measurement& m);
void write_json(const std::string& path, const Device& device,
                const std::vector<Measurement>& measurements);

}  // namespace benchmark
