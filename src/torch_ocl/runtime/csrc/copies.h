// Copies between the host and a device. A copy within a device is a plan like any other.
#pragma once
#include <ATen/ops/empty_like.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/DeviceGuard.h>

#include "pinned.h"
#include "router.h"

namespace ocl {

// A host tensor whose bytes can be transferred to or from a dense device tensor as they are.
inline bool is_mirror(const at::Tensor& host, const at::Tensor& on_device) {
  if (host.dtype() != on_device.dtype() || host.sizes() != on_device.sizes()) return false;
  if (host.is_conj() != on_device.is_conj() || host.is_neg() != on_device.is_neg()) return false;
  return host.strides() == on_device.strides() || (host.is_contiguous() && on_device.is_contiguous());
}

inline at::Tensor new_mirror(const at::Tensor& on_device) {
  at::Tensor host = at::empty_strided(on_device.sizes(), on_device.strides(), on_device.options().device(at::kCPU));
  host._set_conj(on_device.is_conj());
  host._set_neg(on_device.is_neg());
  return host;
}

// Gives whether the transfer is left to a graph's replays. Only one that the host does not wait for can be.
inline bool is_captured(Direction direction, const Queue& queue, const at::Tensor& on_device, const at::Tensor& host,
                        bool is_asynchronous) {
  Recorder* recorder = Recorder::of(queue);
  if (!recorder) return false;
  const bool is_upload = direction == Direction::kUpload;
  if (!is_asynchronous || !recorder->is_capture) {
    recorder->refuse(is_upload ? "it copies a tensor from the CPU"
                               : "it reads from the device, as .item(), .cpu() and sizes that depend on data do");
    return false;
  }
  recorder->add(Tape::Transfer{direction, recorder->use(locate(on_device), is_upload), host.nbytes(),
                               const_cast<void*>(host.const_data_ptr()), host.storage()});
  return true;
}

constexpr size_t kStagedBytes = 4096;

// A driver hands a read into pageable memory to a thread of its own, which takes longer than the read.
inline void read_few_bytes(Queue& queue, const Location& location, size_t bytes, void* host) {
  const c10::DeviceGuard on_device(c10::Device(c10::kPrivateUse1, queue.device));
  const c10::Storage pinned(c10::Storage::use_byte_size_t(), kStagedBytes, &PinnedAllocator::instance());
  queue.finish(enqueue_transfer(queue, Direction::kDownload, location, bytes, pinned.mutable_data(), pinned));
  std::memcpy(host, pinned.data(), bytes);
}

inline void transfer(Direction direction, const at::Tensor& on_device, const at::Tensor& host, bool wait) {
  const bool is_upload = direction == Direction::kUpload;
  Queue& queue = current_queue(on_device.device().index());
  const Location location = locate(on_device);
  Block& block = *location.block;
  Taint taint;
  {
    // A block remembers one transfer each way, so even a download follows the one before it.
    std::lock_guard lock(block_mutex);
    block.begin_access(queue, true, taint);
    if (is_upload) block.end_write(std::exchange(taint, {}));
  }
  ThreadFailures& failures = ThreadFailures::on(queue);
  if (wait) {
    taint.add(failures.before_wait());
  } else {
    taint.raise_known_failure();
    failures.adopt(taint);
  }

  void* data = is_upload ? const_cast<void*>(host.const_data_ptr()) : host.mutable_data_ptr();
  if (wait && !is_upload && host.nbytes() <= kStagedBytes) {
    read_few_bytes(queue, location, host.nbytes(), data);
    return taint.raise_failure();
  }
  const Event done = enqueue_transfer(queue, direction, location, host.nbytes(), data, host.storage());
  if (wait) {
    queue.finish(done);
    return taint.raise_failure();
  }
  {
    std::lock_guard lock(block_mutex);
    block.record_transfer(is_upload ? block.upload : block.download, done, queue);
  }
  queue.pace();
}

// For a transfer of a tensor with gaps, which a launch begins or ends.
inline void record_transfer(Block::Transfer Block::* transfer, const at::Tensor& on_device) {
  Queue& queue = current_queue(on_device.device().index());
  Block& block = *locate(on_device).block;
  Event done = queue.mark();
  std::lock_guard lock(block_mutex);
  block.record_transfer(block.*transfer, std::move(done), queue);
}

inline bool is_pinned(const at::Tensor& host) { return PinnedAllocator::instance().owns(host.const_data_ptr()); }

// A tape keeps a host scalar's value, as it does where an op takes one.
inline void fill_with_scalar(Queue& queue, const at::Tensor& host, const at::Tensor& target) {
  const Location location = locate(target);
  {
    std::lock_guard lock(block_mutex);
    Taint taint;
    location.block->begin_access(queue, true, taint);
    location.block->end_write(taint);
  }
  enqueue_fill(queue, location, target.nbytes(), bytes_of(new_mirror(target.as_strided({}, {})).copy_(host)));
}

inline void upload(const at::Tensor& host, const at::Tensor& target, bool non_blocking) {
  if (!target.is_non_overlapping_and_dense()) {
    const at::Tensor dense = at::empty_like(target);
    upload(host, dense, non_blocking);
    target.copy_(dense);
    return record_transfer(&Block::upload, target);
  }
  // The caller may change its memory once we return, so we wait or send a copy. A small copy is cheaper than a wait.
  constexpr size_t kSmall = 1 << 16;
  const bool may_read_later = non_blocking && is_pinned(host);
  Queue& queue = current_queue(target.device().index());
  if (Recorder::of(queue) && !may_read_later && host.dim() == 0) return fill_with_scalar(queue, host, target);
  if (is_captured(Direction::kUpload, queue, target, host, may_read_later && is_mirror(host, target))) return;
  const bool is_small = target.nbytes() <= kSmall;
  const bool sends_copy = !is_mirror(host, target) || (is_small && !may_read_later);
  const at::Tensor source = sends_copy ? new_mirror(target).copy_(host) : host;
  const bool wait = !may_read_later && !is_small;
  transfer(Direction::kUpload, target, source, wait);
}

inline void download(const at::Tensor& source, const at::Tensor& host, bool non_blocking) {
  if (!source.is_non_overlapping_and_dense()) {
    download(source.contiguous(), host, non_blocking);
    if (non_blocking) record_transfer(&Block::download, source);
    return;
  }
  const bool is_direct = is_mirror(host, source), may_write_later = is_direct && non_blocking && is_pinned(host);
  if (is_captured(Direction::kDownload, current_queue(source.device().index()), source, host, may_write_later)) return;
  if (is_direct) return transfer(Direction::kDownload, source, host, !may_write_later);
  const at::Tensor mirror = new_mirror(source);
  download(source, mirror, false);
  host.copy_(mirror);
}

inline at::Tensor copy_from(const at::Tensor& source, const at::Tensor& target, bool non_blocking) {
  if (source.device() == target.device()) {
    static const auto copy = c10::Dispatcher::singleton().findSchemaOrThrow("aten::copy_", "");
    torch::jit::Stack stack{target, source, non_blocking};
    route_call(copy, &stack);
  } else if (target.numel() == 0 || source.numel() == 0) {
    source.expand(target.sizes());  // only the shapes are left to check
  } else if (source.is_cpu()) {
    upload(source, target, non_blocking);
  } else if (target.is_cpu()) {
    download(source, target, non_blocking);
  } else {
    target.copy_(source.cpu());
  }
  return target;
}

inline at::Tensor copy_from_and_resize(const at::Tensor& source, const at::Tensor& target) {
  return copy_from(source, target.resize_(source.sizes()), false);
}

inline c10::Scalar local_scalar(const at::Tensor& self) {
  TORCH_CHECK(self.numel() > 0, "_local_scalar_dense: Empty tensor not supported");
  const at::Tensor first = self.as_strided({}, {}), host = new_mirror(first);
  download(first, host, false);
  return host.item();
}

}  // namespace ocl
