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
};

enum class Memory { kArgument, kTemporary, kFailureFlag };
enum class Field { kOffset, kFloat, kDouble, kLong, kBool, kPhilox };

struct Binding {
  Memory memory;
  size_t index;
};

// A value written into a launch's argument struct on each call.
struct Patch {
  Field field;
  size_t position;
  size_t source;  // a binding, a scalar slot or a number of Philox counters
};

struct Launch {
  cl::Handle kernel;
  std::array<size_t, 3> global, local;
  std::vector<Binding> bindings;
  std::string arguments;
  std::vector<Patch> patches;
  std::vector<size_t> allocate_before, free_after;
};

struct Result {
  enum class Kind { kNone, kArgument, kTemporary, kList, kInteger } kind;
  int64_t index;
  at::ScalarType dtype;
  std::vector<int64_t> sizes, strides;
  std::vector<Result> items;
};

// While set, this thread's launches are recorded as (kernel, event) for the profiler.
inline thread_local std::optional<std::vector<std::pair<uintptr_t, uintptr_t>>> trace;

struct Plan {
  std::vector<size_t> temporary_bytes;
  std::vector<std::pair<size_t, at::ScalarType>> range_checks;
  std::vector<Launch> launches;
  std::vector<Result> results;

  c10::SmallVector<c10::IValue, 3> replay(const Call& call) const {
    for (const auto& [slot, dtype] : range_checks) check_fits(call.scalars[slot], dtype);
    Temporaries temporaries(temporary_bytes.size());
    for (const Launch& launch : launches) {
      for (const size_t index : launch.allocate_before) temporaries[index] = allocate(call, index);
      enqueue(launch, call, temporaries);
      for (const size_t index : launch.free_after) temporaries[index].clear();
    }
    c10::SmallVector<c10::IValue, 3> values;
    for (const Result& result : results) values.push_back(materialize(result, call, temporaries));
    return values;
  }

 private:
  using Temporaries = std::vector<c10::DataPtr>;

  c10::DataPtr allocate(const Call& call, size_t index) const {
    return Allocator::instance().allocate_on(call.device, temporary_bytes[index]);
  }

  // The conversion raises PyTorch's own overflow error.
  static void check_fits(const c10::Scalar& value, at::ScalarType dtype) {
    AT_DISPATCH_V2(dtype, "ocl scalar", AT_WRAP([&] { value.to<scalar_t>(); }), AT_EXPAND(AT_ALL_TYPES),
                   AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES), at::kHalf, at::kBFloat16, at::kBool);
  }

  static void enqueue(const Launch& launch, const Call& call, const Temporaries& temporaries) {
    Queue& queue = current_queue(call.device);
    c10::SmallVector<Location, 8> locations;
    bool is_fallible = false;
    for (const auto& [memory, index] : launch.bindings) {
      is_fallible |= memory == Memory::kFailureFlag;
      locations.push_back(memory == Memory::kArgument    ? locate(*call.tensors[index])
                          : memory == Memory::kTemporary ? Allocator::instance().locate(temporaries[index])
                                                         : Location{queue.failure_flag()});
    }
    c10::SmallVector<char, 512> arguments(launch.arguments.begin(), launch.arguments.end());
    for (const Patch& patch : launch.patches) apply(patch, call, locations, &arguments[patch.position]);

    cl::Handle event = nullptr;
    const int status = Allocator::instance().retry_if_out_of_memory(call.device, [&] {
      std::lock_guard lock(device(call.device).launch_mutex);
      unsigned position = 0;
      for (const Location& location : locations) {
        cl::check(cl::clSetKernelArg(launch.kernel, position++, sizeof(cl::Handle), &location.buffer), "bind a buffer");
      }
      cl::check(cl::clSetKernelArg(launch.kernel, position, arguments.size(), arguments.data()), "bind arguments");
      return cl::clEnqueueNDRangeKernel(queue.handle(), launch.kernel, 3, nullptr, launch.global.data(),
                                        launch.local.data(), 0, nullptr, trace ? &event : nullptr);
    });
    cl::check(status, "launch a kernel");
    if (is_fallible) queue.note_fallible_launch();
    if (event) trace->emplace_back(reinterpret_cast<uintptr_t>(launch.kernel), reinterpret_cast<uintptr_t>(event));
    queue.pace();
  }

  static void apply(const Patch& patch, const Call& call, c10::ArrayRef<Location> locations, char* field) {
    const auto write = [field](auto value) { std::memcpy(field, &value, sizeof value); };
    switch (patch.field) {
      case Field::kOffset: {
        int64_t within_tensor = 0;
        std::memcpy(&within_tensor, field, sizeof within_tensor);
        return write(within_tensor + static_cast<int64_t>(locations[patch.source].offset));
      }
      case Field::kFloat: {
        const c10::Scalar& value = call.scalars[patch.source];
        return write(value.isFloatingPoint() ? static_cast<float>(value.toDouble()) : value.toFloat());
      }
      case Field::kDouble:
        return write(call.scalars[patch.source].toDouble());
      case Field::kLong: {
        const c10::Scalar& value = call.scalars[patch.source];
        return value.type() == at::kUInt64 ? write(value.toUInt64()) : write(value.toLong());
      }
      case Field::kBool:
        return write(int64_t{call.scalars[patch.source].toBool()});
      case Field::kPhilox: {
        auto* generator = at::get_generator_or_default<Generator>(call.generator, default_generator(call.device));
        return write(generator->reserve(patch.source));
      }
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
