// A point in a queue, and how the host waits for it.
#pragma once
#include <pybind11/pybind11.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "backlog.h"
#include "traits.h"

namespace ocl {
namespace py = pybind11;

// A child of fork() inherits our handles but not the driver's threads, so it may not call the driver.
inline bool forked = false;

inline void check_not_forked() {
  TORCH_CHECK(!forked, "The ocl device cannot be used in a forked process, because OpenCL drivers do not survive "
                       "fork(). Use the 'spawn' start method, or keep this process's tensors on the CPU.");
}

// Wakes all waiting threads when any watched event ends. There is one, never destroyed, because a callback may come
// after its wait has ended, or while the process exits.
class Alarm {
 public:
  static void ring(cl::Handle, int, void* alarm) {
    auto& self = *static_cast<Alarm*>(alarm);
    std::lock_guard lock(self.mutex_);
    self.rings_++;
    self.rung_.notify_all();
  }

  uint64_t rings() const { return rings_; }

  void sleep(uint64_t rings_heard, std::chrono::nanoseconds longest) {
    std::unique_lock lock(mutex_);
    rung_.wait_for(lock, longest, [&] { return rings_ != rings_heard; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable rung_;
  std::atomic<uint64_t> rings_ = 0;
};
inline Alarm& event_alarm = *new Alarm;

class Event {
 public:
  Event() = default;
  Event(cl::Handle handle, c10::DeviceIndex device) : device_(device), shared_(std::make_shared<Shared>(handle)) {}

  // Of a command in a backlog, which is to call set_handle().
  Event(const Backlog& backlog, c10::DeviceIndex device) : Event(nullptr, device) { shared_->backlog = &backlog; }
  void set_handle(cl::Handle handle) const { shared_->handle = handle; }

  explicit operator bool() const { return shared_ != nullptr; }

  cl::Handle handle() const {
    if (is_in_backlog()) shared_->backlog->drain();
    return shared_ ? shared_->handle.load() : nullptr;
  }

  c10::DeviceIndex device() const { return device_; }

  // Positive while the command is to come, zero once it is done, and negative if it failed.
  int status() const {
    if (is_in_backlog()) return shared_->backlog->failure() ? shared_->backlog->failure() : cl::kQueued;
    int status = 0;
    const int error = *this ? cl::clGetEventInfo(handle(), cl::kEventStatus, sizeof status, &status, nullptr) : 0;
    return error < 0 ? error : status;
  }

  bool done() const {
    check_not_forked();
    const int now = status();
    cl::check(now, "finish its work", device_);
    return now == 0;
  }

  // For a caller that will ask again until it is done.
  bool query() const {
    if (done()) return true;
    watch();
    return false;
  }

  void wait() const {
    wait_until_over();
    done();
  }

  // A wait inside the driver would not see Ctrl-C, so this spins and then sleeps. The callback cuts a sleep short,
  // which Windows would round up to 15.6 ms, and sleeps are short since a callback can be late.
  // The queue must have been flushed.
  void wait_until_over() const {
    using namespace std::chrono_literals;
    check_not_forked();
    if (status() <= 0) return;
    std::optional<py::gil_scoped_release> without_gil;
    if (Py_IsInitialized() && PyGILState_Check()) without_gil.emplace();
    const auto start = Clock::now();
    auto next_signal_check = start + 100ms;
    for (auto rings = event_alarm.rings(); status() > 0; rings = event_alarm.rings()) {
      const auto now = Clock::now();
      if (now - start < 200us) {
        std::this_thread::yield();
      } else {
        const auto longest = std::min<Clock::duration>((now - start) / 128, 1ms);
        watch() ? event_alarm.sleep(rings, longest) : std::this_thread::sleep_for(longest);
      }
      if (now > next_signal_check) {
        next_signal_check = now + 100ms;
        py::gil_scoped_acquire gil;
        if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      }
    }
  }

  double nanoseconds_since(const Event& start) const {
    start.wait();
    wait();
    return static_cast<int64_t>(end_tick() - start.end_tick()) * traits[device_].tick_nanoseconds;
  }

 private:
  struct Shared {
    explicit Shared(cl::Handle handle) : handle(handle) {}
    ~Shared() {
      if (handle && !forked) cl::clReleaseEvent(handle);
    }

    std::atomic<cl::Handle> handle;
    const Backlog* backlog = nullptr;
    std::atomic<bool> is_watched = false;
  };

  bool is_in_backlog() const { return shared_ && shared_->backlog && !shared_->handle; }

  // Whether the event's end rings the alarm. Intel's driver looks for a hung GPU only while something waits in it, as
  // its own thread does for a callback. If the driver refuses, the event is still polled.
  bool watch() const {
    if (!traits[device_].calls_back) return false;
    if (!shared_->is_watched.exchange(true)) cl::clSetEventCallback(handle(), cl::kComplete, Alarm::ring, &event_alarm);
    return true;
  }

  uint64_t end_tick() const {
    uint64_t time = 0;
    const int status = cl::clGetEventProfilingInfo(handle(), cl::kProfilingEnd, sizeof time, &time, nullptr);
    cl::check(status, "time an event", device_);
    return time;
  }

  using Clock = std::chrono::steady_clock;
  c10::DeviceIndex device_ = -1;
  std::shared_ptr<Shared> shared_;
};

}  // namespace ocl
