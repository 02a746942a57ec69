// A compiled call's tape for one signature, and how its outputs are made.
#pragma once
#include "call_signature.h"
#include "call_watcher.h"
#include "playback.h"

namespace ocl {

class RecordedCall {
 public:
  // Runs the call, and gives what it returns. Only if there is no refusal can it be replayed.
  py::object record(const py::function& call, const py::list& arguments, const CallSignature& signature) {
    std::vector<Argument> before;
    for (size_t index = 0; index < arguments.size(); index++) {
      PyObject* value = PyList_GET_ITEM(arguments.ptr(), index);
      if (THPVariable_Check(value)) before.emplace_back(index, THPVariable_Unpack(value));
    }
    const auto recorder = Recorder::begin(current_queue(signature.device));
    const auto end = c10::make_scope_exit([&] { recorder->end(); });
    for (const Location& input : signature.inputs) {
      recorder->add_input(*input.block);
      offsets_.push_back(input.offset);
    }
    CallWatcher watcher;
    py::object returned = call(arguments);

    has_absolute_offsets_ = watcher.has_absolute_offsets;
    clears_arguments_ = arguments.empty();
    for (const Argument& argument : before) {
      if (argument.has_changed_on_host()) recorder->refuse("it changes a CPU tensor, or what an argument views");
      if (argument.has_new_version()) mutated_.push_back(argument.index);
    }
    describe_outputs(returned, before, *recorder);
    refusal = recorder->refusal;
    tape_ = recorder->finish();
    return returned;
  }

  std::string refusal;

  // What the signature leaves out.
  bool fits(const CallSignature& signature) const {
    for (const Hold& constant : tape_.holds) {
      if (signature.slots.count(constant.get())) return false;
    }
    return !has_absolute_offsets_ || std::ranges::equal(signature.inputs, offsets_, {}, &Location::offset);
  }

  py::object replay(const py::list& arguments, const CallSignature& signature) const {
    Playback playback(tape_);
    for (Tape::Index slot = 0; slot < offsets_.size(); slot++) {
      playback.bind(slot, *signature.inputs[slot].block, signature.inputs[slot].offset - offsets_[slot]);
    }
    for (const size_t index : mutated_) tensor_at(arguments, index).unsafeGetTensorImpl()->bump_version();
    py::list results(outputs_.size());
    for (size_t index = 0; index < outputs_.size(); index++) {
      results[index] = from_arguments(outputs_[index], arguments);
    }
    if (clears_arguments_) arguments.attr("clear")();  // the playback holds each block until its last step
    {
      py::gil_scoped_release without_gil;
      playback.run();
    }
    std::vector<c10::Storage> storages(outputs_.size());
    for (size_t index = 0; index < outputs_.size(); index++) {
      const Output& output = outputs_[index];
      if (output.kind == Output::Kind::kRepeat) results[index] = py::object(results[output.source]);
      if (output.kind != Output::Kind::kNew) continue;
      c10::Storage& storage = storages[output.source];
      if (!storage) storage = new_storage(output, playback);
      results[index] = output.view(storage, 0);
    }
    return returns_list_ ? py::object(results) : py::tuple(results);
  }

 private:
  // A tensor as it was before the call. Nothing here keeps its memory.
  struct Argument {
    Argument(size_t index, const at::Tensor& tensor)
        : index(index),
          weak(tensor.getIntrusivePtr()),
          storage(tensor.storage().unsafeGetStorageImpl()),
          allocation(allocation_of(tensor)),
          byte_offset(tensor.storage_offset() * tensor.itemsize()),
          state(state_of(tensor)),
          counter(tensor.unsafeGetTensorImpl()->version_counter()),
          version(counter.enabled() ? counter.current_version() : 0) {}

    bool has_new_version() const { return counter.enabled() && counter.current_version() != version; }

    bool has_changed_on_host() const {
      auto alive = weak.lock();
      return alive && state_of(at::Tensor(std::move(alive))) != state;
    }

    static uint64_t allocation_of(const at::Tensor& tensor) {
      const Block* block = tensor.is_cpu() ? nullptr : CallSignature::location_of(tensor).block;
      return block ? block->allocation : 0;
    }

    static std::string state_of(const at::Tensor& tensor) {
      if (CallSignature::is_host_scalar(tensor)) return std::string(bytes_of(tensor));
      return c10::str(tensor.sizes(), tensor.strides(), tensor.storage_offset(), " ", allocation_of(tensor));
    }

    size_t index;
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> weak;
    const c10::StorageImpl* storage;
    uint64_t allocation;
    int64_t byte_offset;
    std::string state;
    c10::VariableVersion counter;
    uint32_t version;
  };

  struct Output {
    enum class Kind { kValue, kArgument, kArgumentView, kConstantView, kNew, kRepeat } kind;
    size_t source = 0;  // an argument, the first output in the same new storage, or the output that it repeats
    py::object value;
    c10::Storage constant;
    Tape::Index slot = Tape::kNoBuffer;
    size_t storage_bytes = 0;
    int64_t byte_offset = 0;  // from the start of the storage, or of the argument that it views
    caffe2::TypeMeta dtype;
    std::vector<int64_t> sizes, strides;
    bool is_conj = false, is_neg = false;

    py::object view(c10::Storage storage, int64_t origin) const {
      at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), kTensorKeys, dtype);
      const auto offset = (origin + byte_offset) / static_cast<int64_t>(dtype.itemsize());
      tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
      if (is_conj) tensor._set_conj(true);
      if (is_neg) tensor._set_neg(true);
      return py::cast(std::move(tensor));
    }
  };

  static const at::Tensor& tensor_at(const py::list& arguments, size_t index) {
    return THPVariable_Unpack(PyList_GET_ITEM(arguments.ptr(), index));
  }

  void describe_outputs(const py::object& returned, const std::vector<Argument>& arguments, Recorder& recorder) {
    returns_list_ = PyList_CheckExact(returned.ptr());
    if (!returns_list_ && !PyTuple_CheckExact(returned.ptr())) return recorder.refuse("it returns no tuple");
    std::unordered_map<const void*, size_t> first_with;  // an object, or a storage
    for (const py::handle item : returned) {
      const size_t index = outputs_.size();
      PyObject* value = item.ptr();
      if (item.is_none() || PyLong_Check(value) || PyFloat_Check(value)) {
        outputs_.push_back({Output::Kind::kValue, 0, py::reinterpret_borrow<py::object>(item)});
      } else if (!THPVariable_Check(value)) {
        return recorder.refuse("a result is no tensor or number");
      } else if (const auto [first, is_new] = first_with.emplace(value, index); !is_new) {
        outputs_.push_back({Output::Kind::kRepeat, first->second});
      } else {
        const at::Tensor& tensor = THPVariable_Unpack(value);
        Output& output = outputs_.emplace_back(describe(tensor, arguments, recorder));
        if (output.kind != Output::Kind::kNew) continue;
        output.source = first_with.emplace(tensor.storage().unsafeGetStorageImpl(), index).first->second;
        if (output.slot == Tape::kNoBuffer) continue;
        const bool is_taken = std::exchange(recorder.tape.slots[output.slot].is_output, true);
        if (is_taken && output.source == index) recorder.refuse("two results have different storages in one buffer");
      }
    }
  }

  static Output describe(const at::Tensor& tensor, const std::vector<Argument>& arguments, Recorder& recorder) {
    const auto refuse = [&](const char* cause) { return recorder.refuse(cause), Output{}; };
    for (const Argument& argument : arguments) {
      if (argument.weak._unsafe_get_target() == tensor.unsafeGetTensorImpl()) {
        return {Output::Kind::kArgument, argument.index};
      }
    }
    if (!CallSignature::is_plain(tensor) || tensor.device() != c10::Device(kOcl, recorder.tape.device)) {
      return refuse("a result is no plain tensor on the device");
    }
    if (tensor.grad_fn()) return refuse("autograd records it");
    Output output{Output::Kind::kNew};
    output.storage_bytes = tensor.storage().nbytes();
    output.byte_offset = tensor.storage_offset() * tensor.itemsize();
    output.dtype = tensor.dtype();
    output.sizes = tensor.sizes().vec();
    output.strides = tensor.strides().vec();
    output.is_conj = tensor.is_conj();
    output.is_neg = tensor.is_neg();
    const auto [block, storage_start] = Allocator::instance().locate(tensor.storage().data_ptr());
    if (!block) return output;
    output.slot = recorder.slot_of(*block);
    switch (recorder.tape.slots[output.slot].kind) {
      case Tape::Slot::Kind::kTemporary:
        return storage_start ? refuse("a result lies in a slice of a storage") : output;
      case Tape::Slot::Kind::kFixed:
        output.kind = Output::Kind::kConstantView;
        output.constant = tensor.storage();
        return output;
      case Tape::Slot::Kind::kInput:
        break;
    }
    for (const Argument& argument : arguments) {
      if (argument.allocation != block->allocation) continue;
      if (argument.storage != tensor.storage().unsafeGetStorageImpl()) continue;
      output.kind = Output::Kind::kArgumentView;
      output.source = argument.index;
      output.byte_offset -= argument.byte_offset;
      return output;
    }
    return refuse("a result lies in a slice of a storage");
  }

  // None for an output that must wait for the run.
  static py::object from_arguments(const Output& output, const py::list& arguments) {
    switch (output.kind) {
      case Output::Kind::kValue:
        return output.value;
      case Output::Kind::kArgument:
        return arguments[output.source];
      case Output::Kind::kConstantView:
        return output.view(output.constant, 0);
      case Output::Kind::kArgumentView: {
        const at::Tensor& base = tensor_at(arguments, output.source);
        return output.view(base.storage(), base.storage_offset() * base.itemsize());
      }
      default:
        return py::none();
    }
  }

  c10::Storage new_storage(const Output& output, Playback& playback) const {
    c10::DataPtr memory = output.slot == Tape::kNoBuffer ? Allocator::instance().allocate_on(tape_.device, 0)
                                                         : playback.take_output(output.slot);
    return {c10::Storage::use_byte_size_t(), output.storage_bytes, std::move(memory), &Allocator::instance(),
            /*resizable=*/true};
  }

  Tape tape_;
  std::vector<size_t> offsets_;  // of the inputs, by slot
  std::vector<size_t> mutated_;  // the arguments whose version it raises
  std::vector<Output> outputs_;
  bool has_absolute_offsets_ = false, clears_arguments_ = false, returns_list_ = false;
};

}  // namespace ocl
