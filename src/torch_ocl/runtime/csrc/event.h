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
  explicit Event(cl::Handle handle)
      : handle_(handle, [](cl::Handle event) {
          if (!forked) cl::clReleaseEvent(event);
        }) {}

  cl::Handle handle() const { return handle_.get(); }

  bool done() const {
    if (!handle_) return true;
    int status = 0;
    cl::check(cl::clGetEventInfo(handle(), cl::kEventStatus, sizeof status, &status, nullptr), "query its work");
    cl::check(status, "finish its work");
    return status == 0;
  }

  // Polls, because a wait inside the driver would not see Ctrl-C. The queue must have been flushed.
  void wait() const {
    using namespace std::chrono_literals;
    if (done()) return;
    std::optional<py::gil_scoped_release> without_gil;
    if (Py_IsInitialized() && PyGILState_Check()) without_gil.emplace();
    const auto start = Clock::now();
    auto next_signal_check = start + 100ms;
    while (!done()) {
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

  uint64_t end_nanoseconds() const {
    uint64_t time = 0;
    cl::check(cl::clGetEventProfilingInfo(handle(), cl::kProfilingEnd, sizeof time, &time, nullptr), "time an event");
    return time;
  }

 private:
  using Clock = std::chrono::steady_clock;
  std::shared_ptr<void> handle_;
};

}  // namespace ocl
