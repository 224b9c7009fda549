// The GPU behind the mock of i915: memory, and a command streamer that runs no kernel.
#pragma once

#include <cstdint>
#include <vector>

namespace i915 {

struct Buffer {
  char* data;
  std::uint64_t size;
  std::uint64_t address;  // on the GPU
};

struct Write {
  char* to;
  std::uint64_t value;
  int n_bytes;
};

struct Effects {
  std::vector<Write> writes;  // by which the driver learns that the work is done
  int n_launches = 0;
};

// Reads the commands from `start` on. They can reach only the `resident` buffers.
Effects run_commands(std::uint64_t start, const std::vector<Buffer>& resident);

}  // namespace i915
