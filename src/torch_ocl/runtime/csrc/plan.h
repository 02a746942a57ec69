// A plan as Python compiled it (runtime/compiler.py), and its replay.
#pragma once
#include <ATen/Dispatch_v2.h>
#include <ATen/core/List.h>
#include <ATen/core/ivalue.h>

#include "tensors.h"

namespace ocl {

// What differs between two calls with one signature.
struct Call {
  c10::DeviceIndex device = -1;
  c10::SmallVector<const at::Tensor*, 8> tensors;
  c10::SmallVector<c10::Scalar, 4> scalars;
  std::optional<at::Generator> generator;
  mutable bool has_written = false;  // an argument, after which the call cannot be tried again
};

enum class Memory { kArgument, kTemporary, kFailureFlag };
enum class Field { kOffset, kFloat, kDouble, kImaginaryFloat, kImaginaryDouble, kLong, kBool, kPhilox, kTicket };

struct Binding {
  Memory memory;
  size_t index;
  bool is_written;
};

// A value written into a launch's argument struct on each call.
struct Patch {
  Field field;
  size_t position;
  size_t source;  // a binding, a scalar slot or a number of Philox counters
};

struct Launch {
  cl::Handle kernel;
  Extent global, local;
  std::vector<Binding> bindings;
  std::string arguments;
  std::vector<Patch> patches;
  std::vector<size_t> allocate_before, free_after;
  Latch has_run;
};

struct Result {
  enum class Kind { kNone, kArgument, kTemporary, kList, kInteger } kind;
  int64_t index;
  at::ScalarType dtype;
  std::vector<int64_t> sizes, strides;
  std::vector<Result> items;
};

struct Plan {
  std::vector<size_t> temporary_bytes;
  std::vector<std::pair<size_t, at::ScalarType>> range_checks;
  std::vector<Launch> launches;
  std::vector<Result> results;
  std::vector<std::pair<size_t, bool>> arguments;  // the slots that launches use, and whether they write there

  c10::SmallVector<c10::IValue, 3> replay(const Call& call) const {
    for (const auto& [slot, dtype] : range_checks) check_fits(call.scalars[slot], dtype);
    Run run{call, current_queue(call.device), Temporaries(temporary_bytes.size())};
    begin_accesses(run);
    for (const Launch& launch : launches) {
      for (const size_t index : launch.allocate_before) run.temporaries[index] = allocate(call, index);
      enqueue(launch, run);
      for (const size_t index : launch.free_after) run.temporaries[index].clear();
    }
    end_accesses(run);
    c10::SmallVector<c10::IValue, 3> values;
    for (const Result& result : results) values.push_back(materialize(result, call, run.temporaries));
    return values;
  }

 private:
  using Temporaries = std::vector<c10::DataPtr>;

  struct Run {
    const Call& call;
    Queue& queue;
    Temporaries temporaries;
    c10::SmallVector<Location, 8> arguments;  // by slot
    Taint taint;
  };

  void begin_accesses(Run& run) const {
    run.arguments.resize(run.call.tensors.size());
    for (const auto& [slot, _] : arguments) run.arguments[slot] = locate(*run.call.tensors.at(slot));
    std::lock_guard lock(block_mutex);
    for (const auto& [slot, is_written] : arguments) {
      if (Block* block = run.arguments[slot].block) block->begin_access(run.queue, is_written, run.taint);
    }
  }

  void end_accesses(Run& run) const {
    std::lock_guard lock(block_mutex);
    for (const auto& [slot, is_written] : arguments) {
      if (Block* block = run.arguments[slot].block; block && is_written) block->end_write(run.taint);
    }
    for (const c10::DataPtr& memory : run.temporaries) {
      if (memory) Allocator::instance().locate(memory).block->end_write(run.taint);
    }
  }

  c10::DataPtr allocate(const Call& call, size_t index) const {
    return Allocator::instance().allocate_on(call.device, temporary_bytes[index]);
  }

  // The conversion raises PyTorch's own overflow error.
  static void check_fits(const c10::Scalar& value, at::ScalarType dtype) {
    AT_DISPATCH_V2(dtype, "ocl scalar", AT_WRAP([&] { value.to<scalar_t>(); }), AT_EXPAND(AT_ALL_TYPES),
                   AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES), at::kHalf, at::kBFloat16, at::kBool);
  }

  static void enqueue(const Launch& launch, Run& run) {
    const Call& call = run.call;
    Queue& queue = run.queue;
    std::shared_ptr<FailureLog> log;
    c10::SmallVector<Location, 8> locations;
    bool writes_argument = false;
    for (const auto& [memory, index, is_written] : launch.bindings) {
      if (memory == Memory::kFailureFlag) log = ThreadFailures::on(queue).log();
      writes_argument |= is_written && memory == Memory::kArgument;
      locations.push_back(memory == Memory::kArgument    ? run.arguments[index]
                          : memory == Memory::kTemporary ? Allocator::instance().locate(run.temporaries[index])
                                                         : Location{});
    }
    if (Recorder* recorder = Recorder::of(queue)) {
      record(launch, call, locations, *recorder);
      if (recorder->is_capture) {
        call.has_written |= writes_argument;
        return;
      }
    }
    KernelCommand command{launch.kernel, launch.global, launch.local};
    command.arguments.assign(launch.arguments.begin(), launch.arguments.end());
    for (const Patch& patch : launch.patches) {
      apply(patch, call, locations, log.get(), &command.arguments[patch.position]);
    }
    c10::SmallVector<Block*, 12> blocks;
    for (const Binding& binding : launch.bindings) {
      const Location& location = locations[blocks.size()];
      command.buffers.push_back(binding.memory == Memory::kFailureFlag ? log->flag() : location.buffer());
      blocks.push_back(location.block);
    }
    enqueue_kernel(queue, std::move(command), blocks, launch.has_run);
    launch.has_run.set();
    call.has_written |= writes_argument;
    if (log) run.taint.add_launch(std::move(log));
    queue.pace();
  }

  C10_NOINLINE static void record(const Launch& launch, const Call& call, c10::ArrayRef<Location> locations,
                                  Recorder& recorder) {
    Tape::Kernel kernel{launch.kernel, launch.global, launch.local, launch.arguments};
    for (const Patch& patch : launch.patches) {
      if (patch.field == Field::kPhilox) {
        recorder.note_draw(generator_of(call));
        const bool is_given = call.generator && call.generator->defined();
        kernel.draws.push_back(
            {patch.position, is_given ? *call.generator : default_generator(call.device), patch.source});
      } else if (patch.field == Field::kTicket) {
        kernel.tickets.push_back(patch.position);
      } else {
        apply(patch, call, locations, nullptr, &kernel.arguments[patch.position]);
      }
    }
    for (const Binding& binding : launch.bindings) {
      Block* block = locations[kernel.buffers.size()].block;
      kernel.buffers.push_back(binding.memory == Memory::kFailureFlag ? Tape::kFailureFlag
                               : block                                ? recorder.use(*block, binding.is_written)
                                                                      : Tape::kNoBuffer);
    }
    for (const auto& [field, position, source] : launch.patches) {
      if (field != Field::kOffset || !locations[source].block) continue;
      const Tape::Index slot = kernel.buffers[source];
      if (recorder.is_input(slot)) kernel.offsets.push_back({position, slot});
    }
    recorder.add(std::move(kernel));
  }

  static Generator* generator_of(const Call& call) {
    return at::get_generator_or_default<Generator>(call.generator, default_generator(call.device));
  }

  static double real_part(const c10::Scalar& value) {
    return value.isComplex() ? value.toComplexDouble().real() : value.toDouble();
  }

  static void apply(const Patch& patch, const Call& call, c10::ArrayRef<Location> locations, const FailureLog* log,
                    char* field) {
    const auto write = [field](auto value) { std::memcpy(field, &value, sizeof value); };
    switch (patch.field) {
      case Field::kOffset: {
        int64_t within_tensor = 0;
        std::memcpy(&within_tensor, field, sizeof within_tensor);
        return write(within_tensor + static_cast<int64_t>(locations[patch.source].offset));
      }
      case Field::kFloat: {
        const c10::Scalar& value = call.scalars[patch.source];
        return write(value.isIntegral(true) ? value.toFloat() : static_cast<float>(real_part(value)));
      }
      case Field::kDouble:
        return write(real_part(call.scalars[patch.source]));
      case Field::kImaginaryFloat:
        return write(static_cast<float>(call.scalars[patch.source].toComplexDouble().imag()));
      case Field::kImaginaryDouble:
        return write(call.scalars[patch.source].toComplexDouble().imag());
      case Field::kLong: {
        const c10::Scalar& value = call.scalars[patch.source];
        return value.type() == at::kUInt64 ? write(value.toUInt64()) : write(value.toLong());
      }
      case Field::kBool:
        return write(int64_t{call.scalars[patch.source].toBool()});
      case Field::kPhilox:
        return write(generator_of(call)->reserve(patch.source));
      case Field::kTicket:
        return write(log->next_ticket());
    }
  }

  c10::IValue materialize(const Result& result, const Call& call, Temporaries& temporaries) const {
    switch (result.kind) {
      case Result::Kind::kNone:
        return at::Tensor();
      case Result::Kind::kInteger:
        return result.index;
      case Result::Kind::kArgument:
        return *call.tensors[result.index];
      case Result::Kind::kList: {
        c10::List<at::Tensor> list;
        for (const Result& item : result.items) list.push_back(materialize(item, call, temporaries).toTensor());
        return list;
      }
      case Result::Kind::kTemporary:
        break;
    }
    c10::DataPtr& memory = temporaries[result.index];
    c10::Storage storage(c10::Storage::use_byte_size_t(), temporary_bytes[result.index],
                         memory ? std::move(memory) : allocate(call, result.index), &Allocator::instance(),
                         /*resizable=*/true);
    at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), kTensorKeys,
                                                                 c10::scalarTypeToTypeMeta(result.dtype));
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(result.sizes, result.strides);
    return tensor;
  }
};

}  // namespace ocl
