// A call's signature: all that a planner may see of it. plan/specs.py numbers the slots in the same order.
#pragma once
#include <ATen/Context.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ThreadLocalPythonObjects.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "plan.h"

namespace ocl {

// Python numbers each distinct scope (key set and scoped settings). PyTorch carries this slot to autograd's threads.
struct Scope : c10::SafePyObject {
  explicit Scope(int64_t number) : c10::SafePyObject(nullptr, nullptr), number(number) {}
  const int64_t number;

  static inline const std::string kSlot = "torch_ocl";
  using Slots = at::impl::ThreadLocalPythonObjects;

  static int64_t current() { return Slots::contains(kSlot) ? static_cast<Scope&>(*Slots::get(kSlot)).number : 0; }
  static void enter(int64_t number) { Slots::set(kSlot, std::make_shared<Scope>(number)); }
};

// Likewise for the process-wide settings.
inline std::atomic<int64_t> settings_number = 0;

enum class Overlap : char { kSame, kPartial, kPossible };

struct Signature {
  std::string key;
  Call call;
  std::vector<std::tuple<size_t, size_t, Overlap>> overlaps;  // written slot, other slot

  Signature(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> values) {
    key.reserve(256);
    put(&schema);
    put_settings();
    c10::SmallVector<size_t, 4> written;
    for (size_t i = 0; i < values.size(); i++) {
      const c10::Argument& argument = schema.arguments()[i];
      const size_t slot = call.tensors.size();
      put_value(values[i], is_scalar_type(*argument.type()));
      const bool is_written = argument.alias_info() && argument.alias_info()->isWrite();
      if (is_written && values[i].isTensor() && call.tensors.size() > slot) written.push_back(slot);
    }
    for (const size_t slot : written) put_overlaps(slot);
    if (requested_device_) call.device = *requested_device_;
    put(call.device = or_current(call.device));
  }

 private:
  // Scalar, Scalar[] and float are launch arguments. float[] holds scale factors, which decide shapes.
  static bool is_scalar_type(const c10::Type& type) {
    if (const auto* optional = type.castRaw<c10::OptionalType>()) return is_scalar_type(*optional->getElementType());
    if (const auto* list = type.castRaw<c10::ListType>()) {
      return list->getElementType()->kind() == c10::TypeKind::NumberType;
    }
    return type.kind() == c10::TypeKind::NumberType || type.kind() == c10::TypeKind::FloatType;
  }

  template <typename T>
  void put(const T& value) {
    key.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  template <typename Range>
  void put_range(const Range& range) {
    put(static_cast<uint32_t>(range.size()));
    key.append(reinterpret_cast<const char*>(range.data()), range.size() * sizeof range[0]);
  }

  void put_settings() {
    const auto& context = at::globalContext();
    put(Scope::current());
    put(settings_number.load());
    put(c10::get_default_dtype_as_scalartype());
    put(context.deterministicAlgorithms());
    put(context.benchmarkCuDNN());
    put(context.float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL));
    put(context.float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL));
  }

  void put_value(const c10::IValue& value, bool is_scalar) {
    if (value.isTensor()) return put_tensor(value.toTensor());
    if (value.isNone()) return put('n');
    if (value.isList()) {
      put('[');
      for (const c10::IValue& item : value.toListRef()) put_value(item, is_scalar);
      return put(']');
    }
    if (is_scalar) return put_scalar('s', value.toScalar());
    put('c');
    if (value.isInt()) return put(value.toInt());
    if (value.isBool()) return put(value.toBool());
    if (value.isDouble()) return put(value.toDouble());
    if (value.isString()) return put_range(value.toStringRef());
    if (value.isGenerator()) call.generator = value.toGenerator();
    if (value.isDevice()) {
      put(value.toDevice().type());
      if (value.toDevice().type() == kOcl) requested_device_ = value.toDevice().index();
    }
  }

  void put_scalar(char origin, const c10::Scalar& scalar) {
    put(origin);
    put(scalar.type());
    call.scalars.push_back(scalar);
  }

  void put_tensor(const at::Tensor& tensor) {
    if (!tensor.defined()) return put('n');
    put(tensor.scalar_type());
    if (tensor.is_cpu() && tensor.dim() == 0) {
      return put_scalar(tensor.unsafeGetTensorImpl()->is_wrapped_number() ? 'w' : 'h', tensor.item());
    }
    put(tensor.key_set().raw_repr());  // the device type, the layout, and the conj and neg bits
    put(tensor.device().index());
    call.tensors.push_back(&tensor);
    if (!tensor.is_privateuseone()) return put(tensor.dim());
    if (call.device < 0) call.device = tensor.device().index();
    put_range(tensor.sizes());
    put_range(tensor.strides());
    const auto address = reinterpret_cast<uintptr_t>(tensor.storage().data()) + tensor.storage_offset() * tensor.itemsize();
    put(static_cast<char>((address | 16) & ~((address | 16) - 1)));  // the alignment, up to 16 bytes
  }

  void put_overlaps(size_t written) {
    const at::Tensor& target = *call.tensors[written];
    if (!target.is_privateuseone() || target.numel() == 0) return;
    for (size_t slot = 0; slot < call.tensors.size(); slot++) {
      const at::Tensor& other = *call.tensors[slot];
      if (slot == written || !other.is_privateuseone() || !target.is_alias_of(other)) continue;
      const auto status = at::get_overlap_status(target, other);
      if (status == at::MemOverlapStatus::No) continue;
      const bool is_same = target.const_data_ptr() == other.const_data_ptr() && target.dtype() == other.dtype() &&
                           target.sizes() == other.sizes() && target.strides() == other.strides();
      const auto overlap = is_same                                   ? Overlap::kSame
                           : status == at::MemOverlapStatus::Partial ? Overlap::kPartial
                                                                     : Overlap::kPossible;
      overlaps.emplace_back(written, slot, overlap);
      put(written);
      put(slot);
      put(overlap);
    }
  }

  std::optional<c10::DeviceIndex> requested_device_;
};

}  // namespace ocl
