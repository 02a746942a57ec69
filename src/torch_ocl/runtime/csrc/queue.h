// An in-order queue of work: what a torch stream is on this device.
#pragma once
#include <c10/core/CPUAllocator.h>
#include <c10/core/Storage.h>
#include <c10/core/Stream.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <vector>

#include "command_queues.h"
#include "event.h"

namespace ocl {

class Queue : public CommandQueues {
 public:
  Queue(cl::Handle context, cl::Handle device_id, c10::DeviceIndex device, c10::StreamId stream)
      : CommandQueues(context, device_id), device(device), stream(stream) {
    check(open(traits[device].times_every_queue), "create a queue");
  }

  const c10::DeviceIndex device;
  const c10::StreamId stream;

  // For other code, which may keep it.
  cl::Handle native_handle() {
    check(settle(), "create a queue");
    return current();
  }

  void check(int status, const char* action) const { cl::check(status, action, device); }

  // The event of a command that was just queued, and that may now be waited for.
  Event flushed(cl::Handle handle) {
    Event event(handle, device);
    check(cl::clFlush(current()), "submit work");
    return event;
  }

  Event mark(Timing timing = Timing::kOff) {
    cl::Handle event = nullptr;
    const auto marker = [&](cl::Handle on) { return cl::clEnqueueMarkerWithWaitList(on, 0, nullptr, &event); };
    check(submit(marker, timing), "record an event");
    return flushed(event);
  }

  void wait_on_device(const Event& event) {
    const cl::Handle awaited = event.handle();
    const auto barrier = [&](cl::Handle on) { return cl::clEnqueueBarrierWithWaitList(on, 1, &awaited, nullptr); };
    check(submit(barrier), "order two streams");
  }

  // Some drivers start nothing until a flush, and none bounds what a fast host can queue.
  void pace() {
    const auto count = ++launches_;
    if (count % kLaunchesPerFlush != 0) return;
    if (count % kLaunchesPerWindow != 0) return check(cl::clFlush(current()), "submit work");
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
  void keep_alive(const Event& transfer, c10::Storage host_memory) {
    {
      std::lock_guard lock(mutex_);
      in_transfer_.emplace_back(transfer, std::move(host_memory));
    }
    release_finished();
  }

  // Waits for `last`, the newest command of this queue.
  void finish(const Event& last) {
    last.wait_until_over();
    release_finished();
    last.done();
  }

  // OpenCL can only be asked through a marker, which takes a moment to pass even an idle queue.
  bool is_idle() {
    const Event marker = mark();
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
    while (!marker.done() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    if (marker.done()) return true;
    watch_for_hang(marker);
    return false;
  }

 private:
  static constexpr uint64_t kLaunchesPerFlush = 16, kLaunchesPerWindow = 256, kWindows = 4;

  // A driver may take a while to tell that a marker will never pass, so the oldest one is kept from query to query.
  void watch_for_hang(const Event& marker) {
    std::unique_lock lock(mutex_);
    Event oldest = std::exchange(unfinished_marker_, {});
    lock.unlock();
    if (oldest.done()) oldest = marker;
    oldest.query();
    lock.lock();
    unfinished_marker_ = std::move(oldest);
  }

  void release_finished() {
    std::vector<c10::Storage> finished;  // freed after the lock, since that can take the GIL
    std::lock_guard lock(mutex_);
    int worst = 0;  // a failed transfer is dropped like the rest, so that it is reported only once
    for (int status; !in_transfer_.empty() && (status = in_transfer_.front().first.status()) <= 0;) {
      finished.push_back(std::move(in_transfer_.front().second));
      in_transfer_.pop_front();
      worst = std::min(worst, status);
    }
    check(worst, "transfer a tensor");
  }

  std::atomic<uint64_t> launches_ = 0;
  std::mutex mutex_;
  std::deque<Event> windows_;
  Event unfinished_marker_;
  std::deque<std::pair<Event, c10::Storage>> in_transfer_;
};

}  // namespace ocl
