// What kernels report in place of touching memory out of bounds, and who is told.
//
// Each thread keeps a log for each queue, in which a launch that can fail gets a ticket. Ranges of tickets follow the
// data from op to op. So the thread's own waits raise its failures, and so does any read of what they spoiled.
#pragma once
#include <c10/util/SmallVector.h>

#include <unordered_map>

#include "device.h"

namespace ocl {

using Ticket = int64_t;

// A failure's code is its position in the list.
struct FailureKinds {
  struct Kind {
    bool is_index_error;
    std::string message;
  };
  std::mutex mutex;
  std::vector<Kind> list;
};
inline FailureKinds& failure_kinds = *new FailureKinds;

class FailureLog {
 public:
  FailureLog(Queue& queue, cl::Handle context) : queue(queue) {
    int status = 0;
    Flag clear{};
    flag_ = cl::clCreateBuffer(context, cl::kReadWrite | cl::kCopyHostPtr, sizeof clear, &clear, &status);
    cl::check(status, "create a buffer", queue.device);
  }

  ~FailureLog() {
    if (!forked) cl::clReleaseMemObject(flag_);
  }

  Queue& queue;
  const unsigned long thread = PyThread_get_thread_native_id();
  std::atomic<Ticket> issued = 0;   // raised after the launch, so that a reading never counts one that is to come
  std::atomic<Ticket> checked = 0;  // the outcomes up to here are known

  cl::Handle flag() const { return flag_; }

  // For the next launch, as RAISE in prelude.cl reads them.
  std::array<Ticket, 2> next_ticket() const { return {issued + 1, checked}; }

  // Queues a copy of the flag, unless one is on its way, and gives its event. A later copy would wait for later work.
  Event request_reading(Ticket ticket) {
    Reading reading;
    {
      std::lock_guard lock(mutex_);
      absorb_readings();
      if (ticket <= checked) return {};
      for (const Reading& pending : readings_) {
        if (ticket <= pending.up_to) return pending.event;
      }
      reading = {issued, c10::Storage(c10::Storage::use_byte_size_t(), sizeof(Flag), c10::GetCPUAllocator())};
      const auto read = [flag = flag_, copy = reading.flag.mutable_data()](cl::Handle on, cl::Handle* event) {
        return cl::clEnqueueReadBuffer(on, flag, false, 0, sizeof(Flag), copy, 0, nullptr, event);
      };
      reading.event = queue.submit_with_event(read, "read a buffer");
      readings_.push_back(reading);
    }
    queue.keep_alive(reading.event, reading.flag);
    return reading.event;
  }

  void check_up_to(Ticket ticket) {
    while (checked < ticket) request_reading(ticket).wait();
  }

  bool has_failure(Ticket first, Ticket last, bool even_if_raised) {
    if (C10_LIKELY(!has_failures_)) return false;
    std::lock_guard lock(mutex_);
    return find(first, last, even_if_raised);
  }

  void raise_known_failure(Ticket first, Ticket last, bool even_if_raised) {
    if (C10_LIKELY(!has_failures_)) return;
    std::scoped_lock lock(mutex_, failure_kinds.mutex);
    Failure* failure = find(first, last, even_if_raised);
    if (!failure) return;
    const auto& [is_index_error, message] = failure_kinds.list.at(failure->code);
    const char* again = std::exchange(failure->is_raised, true) ? " (this tensor comes from that call)" : "";
    TORCH_CHECK_INDEX(!is_index_error, message, again);
    TORCH_CHECK(false, message, again);
  }

 private:
  // As report_failure() in prelude.cl fills it.
  struct Flag {
    int64_t first_code, first, last_code, last;
  };

  struct Reading {
    Ticket up_to;
    c10::Storage flag;
    Event event;
  };

  // The flag holds only the first and last failure since the host looked, so the launches between count as failed.
  struct Failure {
    Ticket first, last;
    int64_t code;
    bool is_raised;
  };

  void absorb_readings() {
    for (int status; !readings_.empty() && (status = readings_.front().event.status()) <= 0; readings_.pop_front()) {
      if (status < 0) continue;
      const auto& flag = *static_cast<const Flag*>(readings_.front().flag.data());
      if (flag.last > checked) {
        const bool is_first_new = flag.first > checked;
        failures_.push_back({is_first_new ? flag.first : checked + 1, flag.last,
                             is_first_new ? flag.first_code : flag.last_code, false});
        has_failures_ = true;
      }
      checked = std::max({checked.load(), readings_.front().up_to, flag.last});
    }
  }

  Failure* find(Ticket first, Ticket last, bool even_if_raised) {
    auto found = std::ranges::lower_bound(failures_, first, {}, &Failure::last);
    for (; found != failures_.end() && found->first <= last; ++found) {
      if (even_if_raised || !found->is_raised) return &*found;
    }
    return nullptr;
  }

  cl::Handle flag_;
  std::mutex mutex_;
  std::deque<Reading> readings_;
  std::vector<Failure> failures_;
  std::atomic<bool> has_failures_ = false;
};

// The launches that some data, or a wait, depends on and that have failed or still may.
class Taint {
 public:
  struct Range {
    std::shared_ptr<FailureLog> log;
    Ticket first, last;
    // A failed op's result stays unreadable. A tensor that it changed in place is the user's again once they are told.
    bool outlasts_raise;

    bool is_clean() const { return last <= log->checked && !log->has_failure(first, last, outlasts_raise); }
  };

  bool empty() const { return ranges_.empty(); }

  void add(const Range& added) {
    for (Range& range : ranges_) {
      if (range.log != added.log || range.outlasts_raise != added.outlasts_raise) continue;
      const bool is_stale = range.is_clean();
      range.first = is_stale ? added.first : std::min(range.first, added.first);
      range.last = is_stale ? added.last : std::max(range.last, added.last);
      return;
    }
    ranges_.push_back(added);
  }

  void add(const Taint& other) {
    for (const Range& range : other.ranges_) add(range);
  }

  // Issues the ticket of the launch that was just queued.
  void add_launch(std::shared_ptr<FailureLog> log) {
    const Ticket ticket = ++log->issued;
    add({std::move(log), ticket, ticket, true});
  }

  void drop_clean() { ranges_.erase(std::ranges::remove_if(ranges_, &Range::is_clean).begin(), ranges_.end()); }

  Taint until_raised() const {
    Taint taint;
    for (const Range& range : ranges_) taint.add({range.log, range.first, range.last, false});
    return taint;
  }

  void request_readings() const {
    for (const Range& range : ranges_) range.log->request_reading(range.last);
  }

  void raise_known_failure() const {
    for (const Range& range : ranges_) range.log->raise_known_failure(range.first, range.last, range.outlasts_raise);
  }

  // Waits for the launches, if need be.
  void raise_failure() const {
    for (const Range& range : ranges_) range.log->check_up_to(range.last);
    raise_known_failure();
  }

 private:
  c10::SmallVector<Range, 1> ranges_;
};

// Every thread's logs, so that a failure outlives its thread.
class FailureLogs {
 public:
  void add(std::shared_ptr<FailureLog> added) {
    std::lock_guard lock(mutex_);
    std::erase_if(logs_, [](const auto& log) { return log.use_count() == 1 && whole(log).is_clean(); });
    logs_.push_back(std::move(added));
  }

  // The other threads' failures are theirs to raise, while those threads live.
  void raise_abandoned(const Queue& queue, bool is_exiting) {
    std::unique_lock lock(mutex_);
    const auto logs = logs_;
    lock.unlock();
    for (const auto& log : logs) {
      if (&log->queue != &queue) continue;
      const Ticket last = log->issued;
      log->check_up_to(last);
      if (!log->has_failure(1, last, false)) continue;
      py::gil_scoped_acquire gil;
      if (is_exiting || !python.is_thread_alive(log->thread).cast<bool>()) log->raise_known_failure(1, last, false);
    }
  }

  static Taint::Range whole(const std::shared_ptr<FailureLog>& log) { return {log, 1, log->issued, false}; }

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<FailureLog>> logs_;
};
inline FailureLogs& failure_logs = *new FailureLogs;

// What the current thread answers for on one queue.
class ThreadFailures {
 public:
  static ThreadFailures& on(Queue& queue) {
    thread_local std::unordered_map<const Queue*, ThreadFailures> by_queue;
    return by_queue.try_emplace(&queue, queue).first->second;
  }

  explicit ThreadFailures(Queue& queue) : queue_(queue) {}

  const std::shared_ptr<FailureLog>& log() {
    if (!log_) failure_logs.add(log_ = std::make_shared<FailureLog>(queue_, device(queue_.device).context));
    return log_;
  }

  // For a download that does not wait: the wait that follows raises in its place.
  void adopt(const Taint& taint) { adopted_.add(taint.until_raised()); }

  // Call before queueing the command to wait for. The result is to be raised after that wait.
  Taint before_wait() {
    adopted_.drop_clean();
    Taint taint = adopted_;
    if (log_) taint.add(FailureLogs::whole(log_));
    taint.request_readings();
    return taint;
  }

 private:
  Queue& queue_;
  std::shared_ptr<FailureLog> log_;
  Taint adopted_;
};

inline void synchronize(c10::ArrayRef<Queue*> queues, bool is_exiting = false) {
  Taint taint;
  for (Queue* queue : queues) {
    taint.add(ThreadFailures::on(*queue).before_wait());
    queue->finish(queue->mark());
  }
  taint.raise_failure();
  for (Queue* queue : queues) failure_logs.raise_abandoned(*queue, is_exiting);
}

}  // namespace ocl
