// A collective that Gloo runs on copies in host memory, and that is over once its results are on their way back.
//
// DDP and DTensor keep a Work in C++, where a Python subclass would have lost its methods.
#pragma once
#ifdef OCL_DISTRIBUTED
#include <c10/core/StreamGuard.h>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "guard.h"
#include "python_values.h"

namespace ocl {

class StagedWork final : public c10d::Work {
 public:
  using Future = c10::ivalue::Future;

  StagedWork(c10::intrusive_ptr<c10d::Work> on_host, std::vector<at::Tensor> staged, std::vector<at::Tensor> results)
      : Work(-1, on_host->retrieveOpType()),
        on_host_(std::move(on_host)),
        upload_(std::make_shared<Upload>(std::move(staged), std::move(results))) {
    c10::intrusive_ptr<Future> arrival;
    try {
      arrival = on_host_->getFuture();
    } catch (const c10::Error&) {
      return;  // Gloo ends its receives and a few collectives only when they are waited for
    }
    if (arrival) arrival->addCallback([upload = upload_](Future& over) { upload->run_once(over.exception_ptr()); });
  }

  bool wait(std::chrono::milliseconds timeout) override {
    std::optional<py::gil_scoped_release> without_gil;
    if (PyGILState_Check()) without_gil.emplace();
    if (!on_host_->wait(timeout)) return false;
    upload_->run_once(nullptr);
    upload_->done->waitAndThrow();
    synchronize();
    return true;
  }

  c10::intrusive_ptr<Future> getFuture() override {
    on_host_->getFuture();  // raises where only a wait would end it
    return upload_->done;
  }

  bool isCompleted() override {
    if (on_host_->isCompleted()) upload_->run_once(on_host_->exception());
    return upload_->done->completed();
  }

  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override { return upload_->done->exception_ptr(); }
  std::vector<at::Tensor> result() override { return upload_->results; }
  int sourceRank() const override { return on_host_->sourceRank(); }
  uint64_t getSequencenumber() const override { return on_host_->getSequencenumber(); }
  void abort() override { on_host_->abort(); }

 private:
  // On the caller's stream, whichever thread runs it. Other streams wait for an upload by themselves.
  struct Upload {
    Upload(std::vector<at::Tensor> from, std::vector<at::Tensor> to) : staged(std::move(from)), results(std::move(to)) {
      for (const at::Tensor& result : results) streams.push_back(Guard().getStream(result.device()));
    }

    void run_once(std::exception_ptr error) {
      if (has_begun.exchange(true)) return;
      try {
        if (error) std::rethrow_exception(error);
        const at::AutoDispatchBelowADInplaceOrView without_autograd;
        for (size_t index = 0; index < results.size(); index++) {
          const c10::StreamGuard on_stream(streams[index]);
          results[index].copy_(staged.at(index), /*non_blocking=*/true);
        }
      } catch (...) {
        return done->setError(std::current_exception());
      }
      staged.clear();
      done->markCompleted(results);
    }

    std::vector<at::Tensor> staged;
    const std::vector<at::Tensor> results;
    std::vector<c10::Stream> streams;
    std::atomic<bool> has_begun = false;
    const c10::intrusive_ptr<Future> done = c10::make_intrusive<Future>(c10::ListType::ofTensors());
  };

  const c10::intrusive_ptr<c10d::Work> on_host_;
  const std::shared_ptr<Upload> upload_;
};

// Takes and gives a Work as c10d's ops box it.
inline py::object upload_after(const py::object& boxed, std::vector<at::Tensor> staged,
                               std::vector<at::Tensor> results) {
  using Pointer = c10::intrusive_ptr<c10d::Work>;
  Pointer work = torch::jit::toIValue(boxed, c10::getCustomClassType<Pointer>()).toCustomClass<c10d::Work>();
  {
    py::gil_scoped_release without_gil;
    work = c10::make_intrusive<StagedWork>(std::move(work), std::move(staged), std::move(results));
  }
  return torch::jit::toPyObject(c10::IValue(std::move(work)));
}

}  // namespace ocl
#endif
