// One in-order command queue: what a torch stream is on this device.
#pragma once
#include <c10/core/CPUAllocator.h>
#include <c10/core/Storage.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <vector>

#include "event.h"

namespace ocl {

// What a kernel reports instead of touching memory out of bounds. Its code is its position plus one.
struct Failure {
  bool is_index_error;
  std::string message;
};

struct Failures {
  std::mutex mutex;
  std::vector<Failure> known;
};
inline Failures& failures = *new Failures;

class Queue {
 public:
  Queue(cl::Handle context, cl::Handle device) {
    int status = 0, no_failure = 0;
    handle_ = cl::clCreateCommandQueue(context, device, cl::kProfilingEnabled, &status);
    cl::check(status, "create a queue");
    failure_flag_ = cl::clCreateBuffer(context, cl::kReadWrite | cl::kCopyHostPtr, sizeof(int), &no_failure, &status);
    cl::check(status, "create a buffer");
  }

  cl::Handle handle() const { return handle_; }

  cl::Handle failure_flag() const { return failure_flag_; }

  // Comes after the launch, or another thread could read the flag in between and leave the failure unseen.
  void note_fallible_launch() { may_have_failed_ = true; }

  Event mark() {
    cl::Handle event = nullptr;
    cl::check(cl::clEnqueueMarkerWithWaitList(handle_, 0, nullptr, &event), "record an event");
    return flushed(event);
  }

  void wait_on_device(const Event& event) {
    const cl::Handle awaited = event.handle();
    cl::check(cl::clEnqueueBarrierWithWaitList(handle_, 1, &awaited, nullptr), "order two streams");
  }

  // Some drivers start nothing until a flush, and none bounds what a fast host can queue.
  void pace() {
    const auto count = ++launches_;
    if (count % kLaunchesPerFlush != 0) return;
    if (count % kLaunchesPerWindow != 0) return cl::check(cl::clFlush(handle_), "submit work");
    Event newest = mark(), oldest;
    {
      std::lock_guard lock(mutex_);
      windows_.push_back(std::move(newest));
      if (windows_.size() <= kWindows) return;
      oldest = std::move(windows_.front());
      windows_.pop_front();
    }
    oldest.wait();
  }

  // Keeps a transfer's host memory alive until the driver has finished with it.
  Event hold(cl::Handle transfer, c10::Storage host_memory) {
    Event event = flushed(transfer);
    {
      std::lock_guard lock(mutex_);
      held_.emplace_back(event, std::move(host_memory));
    }
    release_finished();
    return event;
  }

  // Queues a copy of the failure flag, if any kernel may have set it. Reading the flag later would wait for later work.
  c10::Storage copy_failure_flag() {
    if (!may_have_failed_) return {};
    c10::Storage code(c10::Storage::use_byte_size_t(), sizeof(int), c10::GetCPUAllocator());
    cl::Handle event = nullptr;
    cl::check(cl::clEnqueueReadBuffer(handle_, failure_flag_, false, 0, sizeof(int), code.mutable_data(), 0, nullptr,
                                      &event),
              "read a buffer");
    hold(event, code);
    return code;
  }

  // Waits for `last`, the newest command of this queue, and raises what a kernel before it reported.
  void finish(const Event& last) {
    last.wait_until_over();
    release_finished();
    last.done();
    if (may_have_failed_.exchange(false)) raise_reported_failure();
  }

  void synchronize() { finish(mark()); }

  // OpenCL can only be asked through a marker, which takes a moment to pass even an idle queue.
  bool is_idle() {
    const Event marker = mark();
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
    while (!marker.done() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    return marker.done();
  }

 private:
  static constexpr uint64_t kLaunchesPerFlush = 16, kLaunchesPerWindow = 256, kWindows = 4;

  Event flushed(cl::Handle handle) {
    Event event(handle);
    cl::check(cl::clFlush(handle_), "submit work");
    return event;
  }

  void release_finished() {
    std::vector<c10::Storage> finished;  // freed after the lock, since that can take the GIL
    std::lock_guard lock(mutex_);
    int worst = 0;  // a failed transfer is dropped like the rest, so that it is reported only once
    for (int status; !held_.empty() && (status = held_.front().first.status()) <= 0; held_.pop_front()) {
      finished.push_back(std::move(held_.front().second));
      worst = std::min(worst, status);
    }
    cl::check(worst, "transfer a tensor");
  }

  void raise_reported_failure() {
    int code = 0;
    const int no_failure = 0;
    cl::check(cl::clEnqueueReadBuffer(handle_, failure_flag_, true, 0, sizeof code, &code, 0, nullptr, nullptr),
              "read a buffer");
    if (code == 0) return;
    cl::check(cl::clEnqueueWriteBuffer(handle_, failure_flag_, true, 0, sizeof code, &no_failure, 0, nullptr, nullptr),
              "write a buffer");
    std::lock_guard lock(failures.mutex);
    const Failure& failure = failures.known.at(code - 1);
    TORCH_CHECK_INDEX(!failure.is_index_error, failure.message);
    TORCH_CHECK(false, failure.message);
  }

  cl::Handle handle_, failure_flag_;
  std::atomic<bool> may_have_failed_ = false;
  std::atomic<uint64_t> launches_ = 0;
  std::mutex mutex_;
  std::deque<Event> windows_;
  std::deque<std::pair<Event, c10::Storage>> held_;
};

}  // namespace ocl
