#include "gpu.h"

#include <cstdio>
#include <cstdlib>

namespace i915 {
namespace {

using Word = std::uint32_t;

// The top 9 bits of a memory command, or the top 16 of any other.
enum Command {
  kEnd = 0x0a,
  kStore = 0x20,
  kStoreRegister = 0x24,
  kFlush = 0x26,
  kJump = 0x31,
  kSelectPipeline = 0x6904,
  kLaunch = 0x7208,
  kPipeControl = 0x7a00,
};
enum Signal { kValue = 1, kTime = 3 };
constexpr int kSignalFromEnd = 13;                  // of a launch, in words
constexpr std::uint64_t kSomeTime = 0x2'0000'0002;  // 1 would mean "not yet"

std::uint64_t pair(const Word* words) { return words[0] | std::uint64_t(words[1]) << 32; }

char* find(std::uint64_t address, const std::vector<Buffer>& resident) {
  constexpr std::uint64_t kMask = (std::uint64_t(1) << 48) - 4;
  for (const Buffer& buffer : resident) {
    const std::uint64_t offset = (address & kMask) - (buffer.address & kMask);
    if (offset < buffer.size) return buffer.data + offset;
  }
  std::fprintf(stderr, "GPU page fault at %lx\n", address);
  std::abort();
}

}  // namespace

Effects run_commands(std::uint64_t start, const std::vector<Buffer>& resident) {
  Effects effects;
  const auto write = [&](std::uint64_t address, std::uint64_t value, int n_bytes = 8) {
    effects.writes.push_back({find(address, resident), value, n_bytes});
  };
  const auto signal = [&](int kind, const Word* address_and_value) {
    if (kind == kValue) write(pair(address_and_value), pair(address_and_value + 2));
    if (kind == kTime) write(pair(address_and_value), kSomeTime);
  };
  std::vector<std::uint64_t> calls;
  for (std::uint64_t at = start;;) {
    const Word* words = reinterpret_cast<const Word*>(find(at, resident));
    const Word command = words[0] >> 29 ? words[0] >> 16 : words[0] >> 23;
    const Word length_mask = command == kFlush ? 0x3f : 0xff;
    const int length =
        command < 0x10 || command == kSelectPipeline ? 1 : (words[0] & length_mask) + 2;
    at += 4 * length;
    switch (command) {
      case kEnd:
        if (calls.empty()) return effects;
        at = calls.back();
        calls.pop_back();
        break;
      case kJump:
        if (words[0] >> 22 & 1) calls.push_back(at);
        at = pair(words + 1);
        break;
      case kStore: write(pair(words + 1), pair(words + 3), 4 * (length - 3)); break;
      case kStoreRegister: write(pair(words + 2), kSomeTime, 4); break;
      case kFlush: signal(words[0] >> 14 & 3, words + 1); break;
      case kPipeControl: signal(words[1] >> 14 & 3, words + 2); break;
      case kLaunch: {
        const Word* fields = words + length - kSignalFromEnd;
        signal(fields[0] & 3, fields + 1);
        if ((fields[0] & 3) == kTime) write(pair(fields + 1) + 8, kSomeTime);
        effects.n_launches++;
      }
    }
  }
}

}  // namespace i915
