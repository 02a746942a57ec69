// What frontend/graphs.py builds a graph from, and its bridge to torch.accelerator.Graph.
#pragma once
#include <pybind11/stl.h>

#if __has_include(<ATen/core/GraphImplInterface.h>)
#include <ATen/core/GraphImplInterface.h>
#define OCL_HAS_GRAPH_INTERFACE
#endif

#include "playback.h"

namespace ocl {

class Graph {
 public:
  explicit Graph(Tape tape) : tape_(std::move(tape)) {}

  const Tape& tape() const { return tape_; }

  void replay() {
    Queue& queue = current_queue(tape_.device);
    Recorder::refuse_on(queue, "it replays a graph");
    const auto paused = Recorder::pause();
    py::gil_scoped_release without_gil;
    std::lock_guard lock(mutex_);  // two replays share their memory, so they take turns
    if (last_queue_ && last_queue_ != &queue) queue.wait_on_device(last_queue_->mark());
    last_queue_ = &queue;
    Playback(tape_).run();
  }

 private:
  const Tape tape_;
  std::mutex mutex_;
  Queue* last_queue_ = nullptr;
};

// From its construction until end(), this thread's work on the current stream is recorded and not run.
class Capture {
 public:
  explicit Capture(std::shared_ptr<PoolLease> pool)
      : recorder_(Recorder::begin(current_queue(current_device), std::move(pool))) {}
  Capture(const Capture&) = delete;
  ~Capture() { recorder_->end(); }

  const std::string& refusal() const { return recorder_->refusal; }

  std::shared_ptr<Graph> end() {
    TORCH_CHECK(recorder_->is_this_threads(), "A capture must end in the thread that began it");
    recorder_->end();
    return std::make_shared<Graph>(recorder_->finish());
  }

 private:
  const std::shared_ptr<Recorder> recorder_;
};

#ifdef OCL_HAS_GRAPH_INTERFACE
// Hands every call to a torch.ocl.Graph.
class AcceleratorGraph final : public at::GraphImplInterface {
 public:
  explicit AcceleratorGraph(py::handle graph_class) {
    py::gil_scoped_acquire gil;
    graph_ = graph_class();
  }

  ~AcceleratorGraph() override {
    py::gil_scoped_acquire gil;
    graph_ = {};
  }

  void capture_begin(c10::MempoolId_t pool, at::GraphCaptureMode) override {
    call("capture_begin", pool == c10::MempoolId_t{0, 0} ? std::nullopt : std::optional(pool));
  }
  void capture_end() override { call("capture_end"); }
  void instantiate() override { call("instantiate"); }
  void replay() override { call("replay"); }
  void reset() override { call("reset"); }

  // Overrides, where torch has them.
  void enable_debug_mode() { call("enable_debug_mode"); }
  void debug_dump(const std::string& path) { call("debug_dump", path); }

  c10::MempoolId_t pool() const override {
    py::gil_scoped_acquire gil;
    return graph_.attr("pool")().cast<c10::MempoolId_t>();
  }

 private:
  template <typename... Arguments>
  void call(const char* method, const Arguments&... arguments) {
    py::gil_scoped_acquire gil;
    graph_.attr(method)(arguments...);
  }

  py::object graph_;
};
#endif

inline void register_graph_class(py::object graph_class) {
#ifdef OCL_HAS_GRAPH_INTERFACE
  const auto create = [kept = graph_class.release()](at::GraphImplArgs) -> std::unique_ptr<at::GraphImplInterface> {
    return std::make_unique<AcceleratorGraph>(kept);
  };
  at::GraphImplRegistry()->Register(c10::DeviceTypeName(kOcl, /*lower_case=*/false), create);
#endif
}

}  // namespace ocl
