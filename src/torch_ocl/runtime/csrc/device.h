// The devices, started on first use by Python, and each thread's current device and streams.
#pragma once
#include <array>

#include "queue.h"

namespace ocl {

constexpr auto kOcl = c10::DeviceType::PrivateUse1;
// Stream 0 is the default and the next 32 are handed out in turn. The last only maps pinned memory, which would
// otherwise wait for queued work.
constexpr int kPooledStreams = 32, kMappingStream = kPooledStreams + 1, kMaxStreams = kMappingStream + 1;

// Never destroyed, like all of the core's globals: tensors are still freed while the process exits.
struct PythonCallbacks {
  py::object count_devices, start_device, resolve, is_thread_alive, available_memory;
};
inline PythonCallbacks& python = *new PythonCallbacks;

inline thread_local c10::DeviceIndex current_device = 0;
inline thread_local std::array<c10::StreamId, kMaxDevices> current_stream{};

struct Device {
  c10::DeviceIndex index;
  cl::Handle context, id;
  size_t memory, largest_buffer;
  std::mutex launch_mutex;  // a kernel's arguments are shared state until it is enqueued
  std::atomic<unsigned> streams_made = 0;

  Queue& queue(c10::StreamId stream) {
    TORCH_CHECK(stream >= 0 && stream < kMaxStreams, "ocl has no stream ", stream);
    if (Queue* existing = queues_[stream]) return *existing;
    std::lock_guard lock(launch_mutex);
    if (!queues_[stream]) queues_[stream] = new Queue(context, id, index, stream);
    return *queues_[stream];
  }

  // Those that have been used.
  std::vector<Queue*> queues() const {
    std::vector<Queue*> used;
    for (auto& slot : queues_) {
      if (Queue* existing = slot) used.push_back(existing);
    }
    return used;
  }

 private:
  std::array<std::atomic<Queue*>, kMaxStreams> queues_{};
};

inline std::array<std::atomic<Device*>, kMaxDevices> started_devices{};

inline c10::DeviceIndex device_count() {
  static std::atomic<int> count = -1;
  if (count < 0) {
    py::gil_scoped_acquire gil;
    count = std::min(python.count_devices().cast<int>(), kMaxDevices);
  }
  return static_cast<c10::DeviceIndex>(count.load());
}

inline c10::DeviceIndex or_current(c10::DeviceIndex index) { return index < 0 ? current_device : index; }

inline bool is_started(c10::DeviceIndex index) { return index < kMaxDevices && started_devices[index]; }

inline Device& device(c10::DeviceIndex index) {
  check_not_forked();
  if (C10_UNLIKELY(!is_started(index))) {
    py::gil_scoped_acquire gil;
    auto [context, id, memory, largest_buffer, its_traits] =
        python.start_device(static_cast<int>(index)).cast<std::tuple<uintptr_t, uintptr_t, size_t, size_t, Traits>>();
    TORCH_CHECK(index < kMaxDevices, "ocl supports at most ", kMaxDevices, " devices");
    if (!started_devices[index]) {
      auto* started = new Device;
      started->index = index;
      started->context = reinterpret_cast<cl::Handle>(context);
      started->id = reinterpret_cast<cl::Handle>(id);
      started->memory = memory;
      started->largest_buffer = largest_buffer;
      traits[index] = its_traits;
      started_devices[index] = started;
    }
  }
  return *started_devices[index];
}

inline Queue& current_queue(c10::DeviceIndex index) {
  Device& started = device(index);
  return started.queue(current_stream[index]);
}

inline Queue& queue_of(const c10::Stream& stream) { return device(stream.device_index()).queue(stream.id()); }

}  // namespace ocl
