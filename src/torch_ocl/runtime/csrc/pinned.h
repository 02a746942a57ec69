// Pinned host memory: mapped OpenCL buffers, which drivers transfer without a staging copy.
#pragma once
#include <ATen/core/CachingHostAllocator.h>

#include <cstring>

#include "allocator.h"

namespace ocl {

class PinnedAllocator final : public at::HostAllocator {
 public:
  static PinnedAllocator& instance() {
    static auto* allocator = new PinnedAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    const size_t size = size_class(std::max<size_t>(bytes, 1));
    Mapping* mapping = reuse(size);
    if (!mapping) mapping = create(size);
    return {mapping->host, mapping, &release, c10::Device(c10::kCPU)};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override { std::memcpy(to, from, bytes); }

  bool owns(const void* pointer) {
    if (forked) return false;
    std::lock_guard lock(mutex_);
    const auto after = by_address_.upper_bound(static_cast<const char*>(pointer));
    if (after == by_address_.begin()) return false;
    const Mapping& mapping = *std::prev(after)->second;
    return pointer < mapping.host + mapping.size;
  }

  // A queue holds each transfer's storage until the transfer is over, so there is nothing to record.
  bool record_event(void* pointer, void*, c10::Stream) override { return owns(pointer); }

  // No statistics are kept.
  at::HostStats get_stats() override { return {}; }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}

  void empty_cache() override {
    if (forked) return;
    std::lock_guard lock(mutex_);
    trim_cache(0);
  }

 private:
  // The system cannot page this memory out, so at most this much more is kept than is in use.
  static constexpr size_t kSpareBytes = 256 << 20;

  struct Mapping {
    cl::Handle queue, buffer;
    char* host;
    size_t size;
  };

  Mapping* reuse(size_t size) {
    std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(cached_, size, &Mapping::size);
    if (found == cached_.end()) return nullptr;
    Mapping* mapping = *found;
    cached_.erase(found);
    cached_bytes_ -= size;
    used_bytes_ += size;
    return mapping;
  }

  Mapping* create(size_t size) {
    Device& owner = device(current_device);
    Queue& queue = owner.queue(kMappingStream);
    const cl::Handle handle = queue.native_handle();
    const uint64_t flags = traits[owner.index].buffer_flags(size) | cl::kAllocHostPtr;
    int status = 0;
    const auto buffer = cl::clCreateBuffer(owner.context, flags, size, nullptr, &status);
    queue.check(status, "allocate pinned memory");
    void* host = cl::clEnqueueMapBuffer(handle, buffer, true, cl::kMapReadWrite, 0, size, 0, nullptr, nullptr, &status);
    if (status != 0) cl::clReleaseMemObject(buffer);
    queue.check(status, "map pinned memory");
    auto* mapping = new Mapping{handle, buffer, static_cast<char*>(host), size};
    std::lock_guard lock(mutex_);
    used_bytes_ += size;
    return by_address_[mapping->host] = mapping;
  }

  static void release(void* context) {
    if (forked) return;
    auto* mapping = static_cast<Mapping*>(context);
    PinnedAllocator& self = instance();
    std::lock_guard lock(self.mutex_);
    self.cached_.push_front(mapping);
    self.cached_bytes_ += mapping->size;
    self.used_bytes_ -= mapping->size;
    self.trim_cache(self.used_bytes_ + kSpareBytes);
  }

  void trim_cache(size_t most_bytes) {
    for (; cached_bytes_ > most_bytes; cached_.pop_back()) {
      const std::unique_ptr<Mapping> mapping(cached_.back());
      cl::clEnqueueUnmapMemObject(mapping->queue, mapping->buffer, mapping->host, 0, nullptr, nullptr);
      cl::clFlush(mapping->queue);
      cl::clReleaseMemObject(mapping->buffer);
      by_address_.erase(mapping->host);
      cached_bytes_ -= mapping->size;
    }
  }

  std::mutex mutex_;
  std::deque<Mapping*> cached_;  // the most recently freed first
  size_t cached_bytes_ = 0, used_bytes_ = 0;
  std::map<const char*, Mapping*> by_address_;
};

// Beside a CUDA or ROCm card, `pin_memory=True` takes that runtime's allocator, whichever device is the accelerator.
// We stand in for it until the program itself starts CUDA.
inline std::atomic<bool> cuda_pins_memory = false;

inline void let_cuda_pin_memory(bool is_allowed) {
  static at::HostAllocator* const cudas_own = at::getHostAllocator(c10::kCUDA);
  at::setHostAllocator(c10::kCUDA, is_allowed ? cudas_own : &PinnedAllocator::instance());
  cuda_pins_memory = is_allowed;
}

}  // namespace ocl
