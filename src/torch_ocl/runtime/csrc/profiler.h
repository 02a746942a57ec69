// Lets torch.autograd.profiler time each op on the device, between two events.
#pragma once
#include <c10/util/ApproximateClock.h>
#include <torch/csrc/profiler/stubs/base.h>

#include "failures.h"

namespace ocl {

struct ProfilerHooks final : torch::profiler::impl::ProfilerStubs {
  using Recorded = torch::profiler::impl::ProfilerVoidEventStub;

  void record(c10::DeviceIndex* index, Recorded* event, int64_t* host_nanoseconds) const override {
    if (index) *index = current_device;
    if (host_nanoseconds) *host_nanoseconds = c10::getTime();
    *event = std::make_shared<Event>(current_queue(current_device).mark(Timing::kOn));
  }

  float elapsed(const Recorded* start, const Recorded* end) const override {
    return static_cast<Event*>(end->get())->nanoseconds_since(*static_cast<Event*>(start->get())) / 1e3f;
  }

  void onEachDevice(std::function<void(int)> visit) const override { visit(current_device); }
  void synchronize() const override { ocl::synchronize(device(current_device).queues()); }
  bool enabled() const override { return true; }

  // OpenCL has no named ranges.
  void mark(const char*) const override {}
  void rangePush(const char*) const override {}
  void rangePop() const override {}
};

}  // namespace ocl
