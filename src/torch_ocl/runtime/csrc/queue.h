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

class Queue : CommandQueues {
 public:
  Queue(cl::Handle context, cl::Handle device_id, c10::DeviceIndex device, c10::StreamId stream)
      : CommandQueues(context, device_id), device(device), stream(stream) {
    check(open(), "create a queue");
  }

  const c10::DeviceIndex device;
  const c10::StreamId stream;

  // Hands a command to the driver now, after those in the backlog.
  template <typename Enqueue>
  int submit(const Enqueue& enqueue, Timing timing = Timing::kOff) {
    const int failure = backlog_.drain();
    return failure ? failure : CommandQueues::submit(enqueue, timing);
  }

  // Whether the next command had better be deferred. Only one that the driver has no reason to refuse may be.
  bool is_deferring() const { return has_launch_thread[device] && !is_shared_ && backlog_.is_in_use(); }

  template <typename Enqueue>
  void defer(Enqueue enqueue) {
    backlog_.add([this, enqueue = std::move(enqueue)] { return CommandQueues::submit(enqueue); });
  }

  // `enqueue` also gets the place for its event.
  template <typename Enqueue>
  Event defer_with_event(Enqueue enqueue) {
    const Event event(backlog_, device);
    defer([event, enqueue = std::move(enqueue)](cl::Handle on) {
      cl::Handle handle = nullptr;
      if (const int status = enqueue(on, &handle); status < 0) return status;
      event.set_handle(handle);
      return cl::clFlush(on);
    });
    return event;
  }

  // The driver keeps a released buffer only for the commands that it has been given.
  void keep_for_backlog(cl::Handle buffer) {
    if (backlog_.is_empty()) return;
    cl::clRetainMemObject(buffer);
    backlog_.add([buffer] { return cl::clReleaseMemObject(buffer); });
  }

  uint64_t deferred_commands() const { return backlog_.added(); }

  // For other code, which may keep it, and enqueue at any time.
  cl::Handle native_handle() {
    is_shared_ = true;
    check(backlog_.drain(), "submit work");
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

  template <typename Enqueue>
  Event submit_with_event(const Enqueue& enqueue, const char* action, Timing timing = Timing::kOff) {
    if (timing == Timing::kOff && is_deferring()) return defer_with_event(enqueue);
    cl::Handle event = nullptr;
    check(submit([&](cl::Handle on) { return enqueue(on, &event); }, timing), action);
    return flushed(event);
  }

  Event mark(Timing timing = Timing::kOff) {
    const auto marker = [](cl::Handle on, cl::Handle* event) {
      return cl::clEnqueueMarkerWithWaitList(on, 0, nullptr, event);
    };
    return submit_with_event(marker, "record an event", timing);
  }

  void wait_on_device(const Event& event) {
    const cl::Handle awaited = event.handle();
    const auto barrier = [&](cl::Handle on) { return cl::clEnqueueBarrierWithWaitList(on, 1, &awaited, nullptr); };
    check(submit(barrier), "order two streams");
  }

  // Some drivers start nothing until a flush, and none bounds what a fast host can queue.
  void pace() {
    backlog_.count_launch();
    const auto count = ++launches_;
    if (count % kLaunchesPerFlush != 0) return;
    if (count % kLaunchesPerWindow != 0) return flush();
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
    backlog_.end_streak();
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

  void flush() {
    if (is_deferring()) return backlog_.add([this] { return cl::clFlush(current()); });
    check(cl::clFlush(current()), "submit work");
  }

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

  Backlog backlog_;
  std::atomic<bool> is_shared_ = false;
  std::atomic<uint64_t> launches_ = 0;
  std::mutex mutex_;
  std::deque<Event> windows_;
  Event unfinished_marker_;
  std::deque<std::pair<Event, c10::Storage>> in_transfer_;
};

}  // namespace ocl
