// A point in a queue, and how the host waits for it.
#pragma once
#include <pybind11/pybind11.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>

#include "opencl.h"

namespace ocl {
namespace py = pybind11;

// A child of fork() inherits our handles but not the driver's threads, so it may not call the driver.
inline bool forked = false;

class Event {
 public:
  Event() = default;
  Event(cl::Handle handle, c10::DeviceIndex device)
      : device_(device), handle_(handle, [](cl::Handle event) {
          if (!forked) cl::clReleaseEvent(event);
        }) {}

  explicit operator bool() const { return handle_ != nullptr; }
  cl::Handle handle() const { return handle_.get(); }
  c10::DeviceIndex device() const { return device_; }

  // Positive while the command is to come, zero once it is done, and negative if it failed.
  int status() const {
    int status = 0;
    const int error = handle_ ? cl::clGetEventInfo(handle(), cl::kEventStatus, sizeof status, &status, nullptr) : 0;
    return error < 0 ? error : status;
  }

  bool done() const {
    const int now = status();
    cl::check(now, "finish its work", device_);
    return now == 0;
  }

  void wait() const {
    wait_until_over();
    done();
  }

  // Polls, because a wait inside the driver would not see Ctrl-C. The queue must have been flushed.
  void wait_until_over() const {
    using namespace std::chrono_literals;
    if (status() <= 0) return;
    std::optional<py::gil_scoped_release> without_gil;
    if (Py_IsInitialized() && PyGILState_Check()) without_gil.emplace();
    const auto start = Clock::now();
    auto next_signal_check = start + 100ms;
    while (status() > 0) {
      const auto now = Clock::now();
      if (now - start < 200us) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::min<Clock::duration>((now - start) / 128, 1ms));
      }
      if (now > next_signal_check) {
        next_signal_check = now + 100ms;
        py::gil_scoped_acquire gil;
        if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      }
    }
  }

  int64_t nanoseconds_since(const Event& start) const {
    start.wait();
    wait();
    return static_cast<int64_t>(end_nanoseconds() - start.end_nanoseconds());
  }

 private:
  uint64_t end_nanoseconds() const {
    uint64_t time = 0;
    const int status = cl::clGetEventProfilingInfo(handle(), cl::kProfilingEnd, sizeof time, &time, nullptr);
    cl::check(status, "time an event", device_);
    return time;
  }

  using Clock = std::chrono::steady_clock;
  c10::DeviceIndex device_ = -1;
  std::shared_ptr<void> handle_;
};

}  // namespace ocl
