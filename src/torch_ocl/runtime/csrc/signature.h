// A call's signature: all that a planner may see of it. Reading it gives each tensor and scalar a slot.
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

// Another library may destroy its op and define a new one, whose schema can have the same address.
inline std::atomic<int64_t> ops_destroyed = 0;

enum class Overlap : char { kSame, kPartial, kPossible, kInList };

// Where a slot's value lies among the call's arguments.
struct Place {
  int argument;
  int position;  // in the argument's list, or -1
};

// The bytes that a signature is looked up by. Its writer gives `key` a size to start from.
class SignatureKey {
 public:
  std::string key;

 protected:
  // std::string::append is never inlined, and would take 4% of a small op's instructions.
  C10_ALWAYS_INLINE void put_bytes(const void* bytes, size_t count) {
    if (C10_UNLIKELY(length_ + count > key.size())) key.resize(2 * (length_ + count));
    std::copy_n(static_cast<const char*>(bytes), count, key.data() + length_);
    length_ += count;
  }

  template <typename T>
  void put(const T& value) {
    put_bytes(&value, sizeof value);
  }

  template <typename Range>
  void put_range(const Range& range) {
    put(static_cast<uint32_t>(range.size()));
    put_bytes(range.data(), range.size() * sizeof range[0]);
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

  void finish() { key.resize(length_); }

 private:
  size_t length_ = 0;  // of the key so far
};

struct Signature : SignatureKey {
  Call call;
  c10::SmallVector<Place, 8> tensor_places, scalar_places;  // by slot
  std::vector<std::tuple<size_t, size_t, Overlap>> overlaps;  // written slot, other slot
  std::vector<size_t> written_in_lists;

  Signature(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> values) {
    key.resize(256);
    put(&schema);
    if (!schema.name().starts_with("aten::")) put(ops_destroyed.load());
    put_settings();
    c10::SmallVector<size_t, 4> written;
    for (size_t i = 0; i < values.size(); i++) {
      const c10::Argument& argument = schema.arguments()[i];
      const size_t slot = call.tensors.size();
      place_.argument = static_cast<int>(i);
      put_value(values[i], !values[i].isTensor() && is_scalar_type(*argument.type()));
      const bool is_written = argument.alias_info() && argument.alias_info()->isWrite();
      for (size_t added = slot; is_written && added < call.tensors.size(); added++) {
        values[i].isTensor() ? written.push_back(added) : written_in_lists.push_back(added);
      }
    }
    for (const size_t slot : written) put_overlaps(slot);
    if (!written_in_lists.empty()) put_list_overlap();
    if (requested_device_) call.device = *requested_device_;
    put(call.device = or_current(call.device));
    finish();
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

  void put_value(const c10::IValue& value, bool is_scalar) {
    if (value.isTensor()) return put_tensor(value.toTensor());
    if (value.isNone()) return put('n');
    if (value.isList()) {
      put('[');
      place_.position = 0;
      for (const c10::IValue& item : value.toListRef()) put_value(item, is_scalar), place_.position++;
      place_.position = -1;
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
    scalar_places.push_back(place_);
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
    tensor_places.push_back(place_);
    if (!tensor.is_privateuseone()) return put(tensor.dim());
    if (call.device < 0) call.device = tensor.device().index();
    put_range(tensor.sizes());
    put_range(tensor.strides());
    const uintptr_t address = address_of(tensor);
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
      const auto partial = status == at::MemOverlapStatus::Partial ? Overlap::kPartial : Overlap::kPossible;
      put_overlap(written, slot, is_same_view(target, other) ? Overlap::kSame : partial);
    }
  }

  // Finds one written item of a list that may share memory with another tensor. One view at the same position of two
  // lists does not count: that is an ordinary in-place call.
  void put_list_overlap() {
    struct Span {
      uintptr_t start, end;
      int position;
      size_t slot;
      bool is_written;
      auto operator<=>(const Span&) const = default;
    };
    std::vector<Span> spans;
    for (size_t slot = 0; slot < call.tensors.size(); slot++) {
      const at::Tensor& tensor = *call.tensors[slot];
      if (!tensor.is_privateuseone() || tensor.numel() == 0) continue;
      const uintptr_t start = address_of(tensor);
      const size_t bytes = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
      const bool is_written = std::ranges::binary_search(written_in_lists, slot);
      spans.push_back({start, start + bytes, tensor_places[slot].position, slot, is_written});
    }
    std::ranges::sort(spans);
    const Span *furthest = nullptr, *furthest_written = nullptr;
    for (const Span& span : spans) {
      const Span* other = span.is_written ? furthest : furthest_written;
      if (other && span.start < other->end &&
          (span.position != other->position || !is_same_view(*call.tensors[span.slot], *call.tensors[other->slot]))) {
        return put_overlap(span.slot, other->slot, Overlap::kInList);
      }
      if (!furthest || span.end > furthest->end) furthest = &span;
      if (span.is_written && (!furthest_written || span.end > furthest_written->end)) furthest_written = &span;
    }
  }

  void put_overlap(size_t slot, size_t other, Overlap overlap) {
    overlaps.emplace_back(slot, other, overlap);
    put(slot);
    put(other);
    put(overlap);
  }

  static uintptr_t address_of(const at::Tensor& tensor) {
    return reinterpret_cast<uintptr_t>(tensor.storage().data()) + tensor.storage_offset() * tensor.itemsize();
  }

  static bool is_same_view(const at::Tensor& a, const at::Tensor& b) {
    return address_of(a) == address_of(b) && a.dtype() == b.dtype() && a.sizes() == b.sizes() &&
           a.strides() == b.strides();
  }

  std::optional<c10::DeviceIndex> requested_device_;
  Place place_{0, -1};  // of the value that is being read
};

}  // namespace ocl
