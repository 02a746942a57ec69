// When each command was enqueued and when it ran, for torch.profiler.
#pragma once
#include <c10/util/ApproximateClock.h>

#include <set>

#include "device.h"

namespace ocl {

struct Command {
  enum class Kind { kKernel, kFill, kCopy, kUpload, kDownload } kind;
  size_t bytes = 0;
  cl::Handle kernel = nullptr;
};

// The profiler's numbers for the ops and annotations that this thread is inside.
struct Callers {
  std::vector<uint64_t> ops, annotations;
  uint64_t recording = 0;  // one may stop inside an op, and leave its number behind
};

class Timeline {
 public:
  // Times are nanoseconds on the host's clock.
  struct Entry {
    Command::Kind kind;
    size_t bytes;
    std::string kernel_name;
    Queue* queue;
    unsigned long thread;
    uint64_t caller;
    int64_t enqueue_start, enqueue_end, start = 0, end = 0;
  };

  // All that a command pays while nothing is profiled.
  static bool is_recording() { return is_recording_.load(std::memory_order_relaxed); }

  void start() {
    std::lock_guard lock(mutex_);
    pending_.clear();
    finished_.clear();
    clocks_ = {};
    recording_++;
    is_recording_ = true;
  }

  void set_recording(bool is_on) { is_recording_ = is_on; }

  Callers& callers() const {
    thread_local Callers callers;
    if (callers.recording != recording_) callers = {{}, {}, recording_};
    return callers;
  }

  void add(const Command& command, Queue& queue, int64_t enqueue_start, Event event) {
    const int64_t enqueue_end = c10::getTime();
    const auto& [ops, annotations, _] = callers();
    const uint64_t caller = !ops.empty() ? ops.back() : !annotations.empty() ? annotations.back() : 0;
    Entry entry{command.kind, command.bytes, command.kernel ? name_of(command.kernel) : "", &queue,
                PyThread_get_thread_native_id(), caller, enqueue_start, enqueue_end};
    std::lock_guard lock(mutex_);
    pending_.emplace_back(std::move(entry), std::move(event));
    while (pending_.size() > kEventsHeld && pending_.front().second.status() <= 0) read_oldest();
  }

  // Waits for the commands. Those that failed are left out.
  std::vector<Entry> take() {
    std::set<Queue*> queues;
    std::unique_lock lock(mutex_);
    for (const auto& [entry, _] : pending_) queues.insert(entry.queue);
    lock.unlock();
    for (Queue* queue : queues) {
      try {
        queue->mark().wait_until_over();
      } catch (const c10::Error&) {
        // The device is lost, and its next use says so.
      }
    }
    lock.lock();
    while (!pending_.empty()) read_oldest();
    for (Entry& entry : finished_) {
      entry.start += clocks_[entry.queue->device]->lead;
      entry.end += clocks_[entry.queue->device]->lead;
    }
    return std::exchange(finished_, {});
  }

 private:
  static constexpr size_t kEventsHeld = 1024;  // beyond these, finished ones go back to the driver

  // A device's own clock. The lead is the least with which no command is queued before the host began to enqueue it.
  struct Clock {
    uint64_t origin;  // in ticks
    int64_t lead;
  };

  void read_oldest() {
    auto [entry, event] = std::move(pending_.front());
    pending_.pop_front();
    const auto tick = [handle = event.handle()](unsigned moment) {
      uint64_t value = 0;
      return cl::clGetEventProfilingInfo(handle, moment, sizeof value, &value, nullptr) < 0 ? 0 : value;
    };
    const uint64_t queued = tick(cl::kProfilingQueued), start = tick(cl::kProfilingStart);
    const uint64_t end = tick(cl::kProfilingEnd), earliest = queued ? std::min(queued, start) : start;
    if (!end || end < start) return;
    auto& clock = clocks_[event.device()];
    if (!clock) clock = Clock{earliest, entry.enqueue_start};
    const double unit = traits[event.device()].tick_nanoseconds;
    const auto nanoseconds = [&](uint64_t at) -> int64_t { return static_cast<int64_t>(at - clock->origin) * unit; };
    clock->lead = std::max(clock->lead, entry.enqueue_start - nanoseconds(earliest));
    entry.start = nanoseconds(start);
    entry.end = nanoseconds(end);
    finished_.push_back(std::move(entry));
  }

  static std::string name_of(cl::Handle kernel) {
    char name[256]{};
    return cl::clGetKernelInfo(kernel, cl::kFunctionName, sizeof name - 1, name, nullptr) < 0 ? "ocl_kernel" : name;
  }

  static inline std::atomic<bool> is_recording_ = false;
  std::atomic<uint64_t> recording_ = 0;
  std::mutex mutex_;
  std::deque<std::pair<Entry, Event>> pending_;
  std::vector<Entry> finished_;  // until they are taken, their times lack the lead
  std::array<std::optional<Clock>, kMaxDevices> clocks_;
};
inline Timeline& timeline = *new Timeline;

}  // namespace ocl
