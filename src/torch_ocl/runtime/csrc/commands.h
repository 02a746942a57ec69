// The commands that ops and tapes both enqueue.
#pragma once
#include "allocator.h"

namespace ocl {

// While set, this thread's launches are listed as (kernel, event) for the profiler.
inline thread_local std::optional<std::vector<std::pair<uintptr_t, uintptr_t>>> trace;

using Extent = std::array<size_t, 3>;

// A kernel takes its buffers, and then one struct of all else.
struct KernelCommand {
  cl::Handle kernel;
  Extent global, local;
  c10::SmallVector<cl::Handle, 12> buffers;
  c10::SmallVector<char, 384> arguments;

  int enqueue(std::mutex& launch_mutex, cl::Handle on, cl::Handle* event = nullptr) const {
    std::lock_guard lock(launch_mutex);
    unsigned position = 0;
    for (const cl::Handle& buffer : buffers) {
      if (const int status = cl::clSetKernelArg(kernel, position++, sizeof buffer, &buffer)) return status;
    }
    if (const int status = cl::clSetKernelArg(kernel, position, arguments.size(), arguments.data())) return status;
    return cl::clEnqueueNDRangeKernel(on, kernel, 3, nullptr, global.data(), local.data(), 0, nullptr, event);
  }
};

// `has_run` says that the driver has accepted this launch before, with other buffers perhaps.
inline void enqueue_kernel(Queue& queue, KernelCommand&& command, c10::ArrayRef<Block*> blocks, bool has_run) {
  std::mutex* mutex = &device(queue.device).launch_mutex;
  const bool is_traced = trace.has_value();
  if (has_run && !is_traced && Allocator::may_defer(queue, blocks)) {
    return queue.defer([mutex, command = std::move(command)](cl::Handle on) { return command.enqueue(*mutex, on); });
  }
  cl::Handle event = nullptr;
  const auto launch = [&](cl::Handle on, cl::Handle* launched) { return command.enqueue(*mutex, on, launched); };
  const Timing timing = is_traced ? Timing::kOn : Timing::kOff;
  const int status = Allocator::instance().submit(queue, {Command::Kind::kKernel, 0, command.kernel}, blocks, launch,
                                                  is_traced ? &event : nullptr, timing);
  queue.check(status, "launch a kernel");
  if (event) trace->emplace_back(reinterpret_cast<uintptr_t>(command.kernel), reinterpret_cast<uintptr_t>(event));
}

inline void enqueue_fill(Queue& queue, const Location& to, size_t bytes, std::string_view pattern) {
  if (Recorder* recorder = Recorder::of(queue)) {
    recorder->add(Tape::Fill{recorder->use(to, true), bytes, std::string(pattern)});
    if (recorder->is_capture) return;
  }
  const cl::Handle buffer = to.buffer();
  const auto fill = [=, value = std::string(pattern)](cl::Handle on, cl::Handle* event = nullptr) {
    return cl::clEnqueueFillBuffer(on, buffer, value.data(), value.size(), to.offset, bytes, 0, nullptr, event);
  };
  if (Allocator::may_defer(queue, to.block)) return queue.defer(fill);
  queue.check(Allocator::instance().submit(queue, {Command::Kind::kFill, bytes}, to.block, fill), "fill a buffer");
}

// `owner` holds the host's memory.
inline Event enqueue_transfer(Queue& queue, Direction direction, const Location& location, size_t bytes, void* host,
                              const c10::Storage& owner) {
  constexpr size_t kMostDeferred = 1 << 16;  // a driver may need room to stage more
  const auto transfer = [=, buffer = location.buffer()](cl::Handle on, cl::Handle* event) {
    const auto enqueue = [&](auto command) {
      return command(on, buffer, false, location.offset, bytes, host, 0, nullptr, event);
    };
    return direction == Direction::kUpload ? enqueue(cl::clEnqueueWriteBuffer) : enqueue(cl::clEnqueueReadBuffer);
  };
  Event done;
  if (bytes <= kMostDeferred && Allocator::may_defer(queue, location.block)) {
    done = queue.defer_with_event(transfer);
  } else {
    cl::Handle event = nullptr;
    const Command command{direction == Direction::kUpload ? Command::Kind::kUpload : Command::Kind::kDownload, bytes};
    queue.check(Allocator::instance().submit(queue, command, location.block, transfer, &event), "transfer a tensor");
    done = queue.flushed(event);
  }
  queue.keep_alive(done, owner);
  return done;
}

}  // namespace ocl
