// What the core must know of each device's driver. `Traits` in targets/target.py says what the fields mean.
#pragma once
#include <array>
#include <atomic>

#include "opencl.h"

namespace ocl {

constexpr int kMaxDevices = 32;

struct Traits {
  bool calls_back, hides_out_of_memory;
  uint64_t large_buffer_flags;
  size_t reported_largest_buffer;
  double tick_nanoseconds;

  uint64_t buffer_flags(size_t size) const {
    return cl::kReadWrite | (size > reported_largest_buffer ? large_buffer_flags : 0);
  }
};

inline std::array<Traits, kMaxDevices> traits{};  // each is set as its device starts
inline std::array<std::atomic<bool>, kMaxDevices> has_launch_thread{};

}  // namespace ocl
