// The OpenCL queues behind one stream.
//
// Only a queue that was created for it can time a command, and then it times them all, which slows some drivers. So a
// stream moves to such a queue when a command needs timing, and back once none has for a while.
#pragma once
#include <atomic>
#include <mutex>

#include "opencl.h"

namespace ocl {

enum class Timing { kOff, kOn };

// Its functions return OpenCL's status.
class CommandQueues {
 public:
  // `enqueue` gets the OpenCL queue on which its command follows all the earlier ones.
  template <typename Enqueue>
  int submit(const Enqueue& enqueue, Timing timing = Timing::kOff) {
    if (is_settled_) return enqueue(timed_);
    std::lock_guard lock(mutex_);
    untimed_run_ = timing == Timing::kOn ? 0 : untimed_run_ + 1;
    const int status = move_to(is_settled_ || untimed_run_ < kLongestUntimedRun ? timed_ : plain_);
    return status < 0 ? status : enqueue(current());
  }

 protected:
  CommandQueues(cl::Handle context, cl::Handle device_id) : context_(context), device_id_(device_id) {}

  int open() { return move_to(plain_); }

  // From now on the stream is one queue, which can time anything.
  int settle() {
    std::lock_guard lock(mutex_);
    const int status = move_to(timed_);
    if (status >= 0) is_settled_ = true;
    return status;
  }

  // The only one that may need a flush.
  cl::Handle current() const { return current_; }

 private:
  // A move delays the device a little, so none should fall between two timed events that are close.
  static constexpr uint64_t kLongestUntimedRun = 1024;

  int move_to(cl::Handle& next) {
    int status = 0;
    const uint64_t properties = &next == &timed_ ? cl::kProfilingEnabled : 0;
    if (!next) next = cl::clCreateCommandQueue(context_, device_id_, properties, &status);
    if (status < 0 || next == current()) return status;
    if (current()) status = order(current(), next);
    if (status >= 0) current_ = next;
    return status;
  }

  static int order(cl::Handle earlier, cl::Handle later) {
    cl::Handle end = nullptr;
    int status = cl::clEnqueueMarkerWithWaitList(earlier, 0, nullptr, &end);
    if (status < 0) return status;
    status = cl::clFlush(earlier);
    if (status >= 0) status = cl::clEnqueueBarrierWithWaitList(later, 1, &end, nullptr);
    cl::clReleaseEvent(end);
    return status;
  }

  const cl::Handle context_, device_id_;
  std::mutex mutex_;
  cl::Handle plain_ = nullptr, timed_ = nullptr;
  std::atomic<cl::Handle> current_ = nullptr;
  std::atomic<bool> is_settled_ = false;
  uint64_t untimed_run_ = kLongestUntimedRun;
};

}  // namespace ocl
