// Making tensors and changing what they view: the ops that never launch a kernel.
#pragma once
#include <ATen/native/Resize.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/ops/empty_native.h>
#include <c10/core/DeviceGuard.h>

#include "commands.h"
#include "hooks.h"

namespace ocl {

constexpr c10::DispatchKeySet kTensorKeys(c10::DispatchKey::PrivateUse1);

// The buffer that holds a tensor, and the offset of its first element in bytes.
inline Location locate(const at::Tensor& tensor) {
  Location location = Allocator::instance().locate(tensor.storage().data_ptr());
  TORCH_CHECK(location.block || tensor.numel() == 0, "This ocl tensor has elements but its storage has been freed");
  location.offset += tensor.storage_offset() * tensor.itemsize();
  return location;
}

// Of a CPU tensor with one element.
inline std::string_view bytes_of(const at::Tensor& scalar) {
  return {static_cast<const char*>(scalar.const_data_ptr()), scalar.itemsize()};
}

// Deterministic mode gives new memory NaN, or the largest integer. The CPU's own empty() supplies that value.
inline const at::Tensor& fill_if_deterministic(const at::Tensor& tensor, size_t old_bytes = 0) {
  const auto& context = at::globalContext();
  if (C10_LIKELY(!context.deterministicAlgorithms() || !context.deterministicFillUninitializedMemory())) return tensor;
  const size_t step = tensor.itemsize(), start = old_bytes / step * step, end = tensor.storage().nbytes() / step * step;
  if (start >= end) return tensor;
  const at::Tensor value = at::native::empty_cpu({1}, tensor.scalar_type());
  Location location = Allocator::instance().locate(tensor.storage().data_ptr());
  location.offset += start;
  enqueue_fill(current_queue(tensor.device().index()), location, end - start, bytes_of(value));
  return tensor;
}

inline c10::Device allocation_target(std::optional<at::Device> device, std::optional<bool> pin_memory) {
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  return device.value_or(c10::Device(kOcl));
}

inline at::Tensor empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                        std::optional<at::Device> device, std::optional<bool> pin_memory,
                        std::optional<at::MemoryFormat> format) {
  const c10::DeviceGuard guard(allocation_target(device, pin_memory));
  return fill_if_deterministic(
      at::detail::empty_generic(sizes, &Allocator::instance(), kTensorKeys, c10::dtype_or_default(dtype), format));
}

inline at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides, std::optional<at::ScalarType> dtype,
                                std::optional<at::Layout>, std::optional<at::Device> device,
                                std::optional<bool> pin_memory) {
  const c10::DeviceGuard guard(allocation_target(device, pin_memory));
  return fill_if_deterministic(at::detail::empty_strided_generic(sizes, strides, &Allocator::instance(), kTensorKeys,
                                                                 c10::dtype_or_default(dtype)));
}

// Gives a tensor these sizes and strides (contiguous, if there are none), growing its storage to fit.
inline void reshape_storage(const at::Tensor& self, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  at::detail::check_size_nonnegative(sizes);
  const size_t bytes = strides.empty()
                           ? at::detail::computeStorageNbytesContiguous(sizes, self.itemsize(), self.storage_offset())
                           : at::detail::computeStorageNbytes(sizes, strides, self.itemsize(), self.storage_offset());
  if (c10::multiply_integers(sizes) > 0 && bytes > self.storage().nbytes()) resize_storage(self.storage(), bytes);
  auto* impl = self.unsafeGetTensorImpl();
  strides.empty() ? impl->set_sizes_contiguous(sizes) : impl->set_sizes_and_strides(sizes, strides);
}

inline const at::Tensor& resize_(const at::Tensor& self, c10::IntArrayRef sizes,
                                 std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(format != at::MemoryFormat::Preserve, "Unsupported memory format ", at::MemoryFormat::Preserve);
  const size_t old_bytes = self.storage().nbytes();
  if (self.sizes() != sizes) reshape_storage(self, sizes, {});
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  return fill_if_deterministic(self, old_bytes);
}

inline at::Tensor& set_storage(at::Tensor& self, at::Storage storage, int64_t offset, c10::IntArrayRef sizes,
                               c10::IntArrayRef strides) {
  at::native::checkSetStorage(self, std::move(storage), offset, sizes, strides, /*check_offset_in_bounds=*/false);
  self.unsafeGetTensorImpl()->set_storage_offset(offset);
  reshape_storage(self, sizes, strides);
  return self;
}

inline at::Tensor& set_empty(at::Tensor& self) {
  return set_storage(self, self.new_empty({0}).storage(), 0, {0}, {});
}

inline void record_stream(at::Tensor& self, c10::Stream stream) {
  Allocator::instance().recordStream(self.storage().data_ptr(), stream);
}

// Without this, Module.to() replaces each Parameter, which unties shared weights.
inline bool has_compatible_shallow_copy_type(const at::Tensor& self, const at::Tensor& from) {
  const auto is_dense = [](const at::Tensor& tensor) {
    return tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized() && !tensor.is_meta();
  };
  return is_dense(self) && is_dense(from);
}

}  // namespace ocl
