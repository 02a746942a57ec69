// The commands that ops and tapes both enqueue.
#pragma once
#include "allocator.h"

namespace ocl {

// While set, this thread's launches are listed as (kernel, event) for the profiler.
inline thread_local std::optional<std::vector<std::pair<uintptr_t, uintptr_t>>> trace;

using Extent = std::array<size_t, 3>;

// A kernel takes its buffers, and then one struct of all else.
inline void enqueue_kernel(Queue& queue, cl::Handle kernel, const Extent& global, const Extent& local,
                           c10::ArrayRef<cl::Handle> buffers, c10::ArrayRef<char> arguments) {
  cl::Handle event = nullptr;
  const bool is_traced = trace.has_value();
  const auto bind_and_enqueue = [&](cl::Handle handle) {
    std::lock_guard lock(device(queue.device).launch_mutex);
    unsigned position = 0;
    for (const cl::Handle& buffer : buffers) {
      queue.check(cl::clSetKernelArg(kernel, position++, sizeof buffer, &buffer), "bind a buffer");
    }
    queue.check(cl::clSetKernelArg(kernel, position, arguments.size(), arguments.data()), "bind arguments");
    return cl::clEnqueueNDRangeKernel(handle, kernel, 3, nullptr, global.data(), local.data(), 0, nullptr,
                                      is_traced ? &event : nullptr);
  };
  const Timing timing = is_traced ? Timing::kOn : Timing::kOff;
  queue.check(Allocator::instance().submit(queue, bind_and_enqueue, timing), "launch a kernel");
  if (event) trace->emplace_back(reinterpret_cast<uintptr_t>(kernel), reinterpret_cast<uintptr_t>(event));
}

inline void enqueue_fill(Queue& queue, const Location& to, size_t bytes, std::string_view pattern) {
  if (Recorder* recorder = Recorder::of(queue)) {
    recorder->add(Tape::Fill{recorder->use(to, true), bytes, std::string(pattern)});
    if (recorder->is_capture) return;
  }
  const int status = Allocator::instance().submit(queue, [&](cl::Handle handle) {
    return cl::clEnqueueFillBuffer(handle, to.buffer(), pattern.data(), pattern.size(), to.offset, bytes, 0, nullptr,
                                   nullptr);
  });
  queue.check(status, "fill a buffer");
}

// `owner` holds the host's memory.
inline Event enqueue_transfer(Queue& queue, Direction direction, const Location& location, size_t bytes, void* host,
                              const c10::Storage& owner) {
  cl::Handle event = nullptr;
  const int status = Allocator::instance().submit(queue, [&](cl::Handle handle) {
    const auto enqueue = [&](auto command) {
      return command(handle, location.buffer(), false, location.offset, bytes, host, 0, nullptr, &event);
    };
    return direction == Direction::kUpload ? enqueue(cl::clEnqueueWriteBuffer) : enqueue(cl::clEnqueueReadBuffer);
  });
  queue.check(status, "transfer a tensor");
  const Event done = queue.flushed(event);
  queue.keep_alive(done, owner);
  return done;
}

}  // namespace ocl
