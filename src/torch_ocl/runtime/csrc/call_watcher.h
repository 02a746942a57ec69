// Watches the ops of a compiled call while it is recorded, for what never reaches the device.
#pragma once
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include "recorder.h"

namespace ocl {

class CallWatcher {
 public:
  CallWatcher() {
    current_ = this;
    handle_ = at::addThreadLocalCallback(at::RecordFunctionCallback(enter, leave)
                                             .needsInputs(true)
                                             .needsOutputs(true)
                                             .scopes({at::RecordScope::FUNCTION}));
  }
  CallWatcher(const CallWatcher&) = delete;
  ~CallWatcher() { at::removeCallback(handle_); }

  // Whether the call named a place in a storage, which does not move with the tensor that views it.
  bool has_absolute_offsets = false;

 private:
  // Of one op's arguments and results.
  struct Tensors : at::ObserverContext {
    bool on_device = false, on_host = false, are_scalars = true;

    void add(c10::ArrayRef<c10::IValue> values) {
      for (const c10::IValue& value : values) {
        if (value.isList()) add(value.toListRef());
        if (!value.isTensor() || !value.toTensor().defined()) continue;
        (value.toTensor().is_privateuseone() ? on_device : on_host) = true;
        are_scalars &= value.toTensor().dim() == 0;
      }
    }
  };

  static std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& call) {
    auto tensors = std::make_unique<Tensors>();
    const auto arguments = call.inputs();
    tensors->add(arguments);
    const std::string_view name = call.name();
    if (current_->depth_++ == 0 && (name.starts_with("aten::as_strided") || name == "aten::set_")) {
      current_->has_absolute_offsets |= !arguments.back().isNone();
    }
    return tensors;
  }

  // Arithmetic on host scalars is harmless: the signature holds their values.
  static void leave(const at::RecordFunction& call, at::ObserverContext* context) {
    const bool is_outermost = --current_->depth_ == 0;
    const auto name = call.operator_name();
    if (!Recorder::active || !name) return;
    auto& tensors = *static_cast<Tensors*>(context);
    tensors.add(call.outputs());
    if (!tensors.on_host || tensors.on_device) return;
    const auto op = c10::Dispatcher::singleton().findSchema(*name);
    if (!op) return;
    const bool writes = op->schema().is_mutable() && !op->hasTag(at::Tag::inplace_view);
    if ((is_outermost && (!tensors.are_scalars || writes)) || op->hasTag(at::Tag::nondeterministic_seeded)) {
      Recorder::active->refuse(name->name + " computes with CPU tensors");
    }
  }

  static inline thread_local CallWatcher* current_ = nullptr;
  at::CallbackHandle handle_;
  int depth_ = 0;
};

}  // namespace ocl
