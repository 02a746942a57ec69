// Commands that a thread of their own hands to the driver, in order, while the caller goes on.
#pragma once
#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#if defined(__x86_64__) || defined(_M_X64)
#include <emmintrin.h>
#define OCL_PAUSE() _mm_pause()  // leaves the core to its other hardware thread, which may be Python's
#else
#define OCL_PAUSE() std::this_thread::yield()
#endif

#include "opencl.h"

namespace ocl {

// Never destroyed, since its thread never ends. That thread takes neither the GIL nor a lock that a caller may hold.
class Backlog {
 public:
  using Task = std::function<int()>;  // gives OpenCL's status

  // Waking the thread costs more than a launch, so only a streak of launches is worth it.
  void count_launch() { streak_.store(streak_.load(kRelaxed) + 1, kRelaxed); }
  void end_streak() { streak_.store(0, kRelaxed); }
  bool is_in_use() const { return (streak_.load(kRelaxed) > kShortestStreak || done_ != added_) && !failure_; }

  // Once the driver has refused a command, none runs again: later results would be wrong without it.
  int failure() const { return failure_; }

  void add(Task command) {
    std::lock_guard lock(mutex_);
    if (ring_.empty()) {
      std::thread([this] { work(); }).detach();
      ring_.resize(kCapacity);
    }
    while (added_ - done_ == kCapacity) std::this_thread::yield();
    ring_[added_ % kCapacity] = std::move(command);  // the old one is freed here, in the heap that it came from
    added_++;
    if (!is_awake_ && !is_awake_.exchange(true)) is_awake_.notify_one();
  }

  // Returns once the driver has every command so far.
  int drain() const {
    for (const uint64_t last = added_; done_ < last;) std::this_thread::yield();
    return failure_;
  }

  uint64_t added() const { return added_; }
  bool is_empty() const { return done_ == added_; }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;
  static constexpr uint64_t kCapacity = 2048, kShortestStreak = 16;
  static constexpr std::chrono::microseconds kLongestSpin{200};

  [[noreturn]] void work() {
    for (;; done_++) {
      while (!spin()) sleep();
      const int status = failure_ ? 0 : ring_[done_ % kCapacity]();
      // Out of memory would invite the caller to try again.
      if (status < 0) failure_ = cl::is_out_of_memory(status) ? cl::kOutOfResources : status;
    }
  }

  bool spin() const {
    if (!is_empty()) return true;
    const auto deadline = std::chrono::steady_clock::now() + kLongestSpin;
    while (is_empty() && std::chrono::steady_clock::now() < deadline) OCL_PAUSE();
    return !is_empty();
  }

  void sleep() {
    end_streak();
    is_awake_ = false;
    if (is_empty()) is_awake_.wait(false);
    is_awake_ = true;
  }

  std::mutex mutex_;  // among those that add
  std::vector<Task> ring_;
  std::atomic<int> failure_ = 0;
  std::atomic<bool> is_awake_ = true;
  // Each on a cache line of its own.
  alignas(64) std::atomic<uint64_t> streak_ = 0;
  alignas(64) std::atomic<uint64_t> added_ = 0;
  alignas(64) std::atomic<uint64_t> done_ = 0;
};

}  // namespace ocl
