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
    for (auto& [size, mapping] : std::exchange(cached_, {})) {
      cl::clEnqueueUnmapMemObject(mapping->queue, mapping->buffer, mapping->host, 0, nullptr, nullptr);
      cl::clFlush(mapping->queue);
      cl::clReleaseMemObject(mapping->buffer);
      by_address_.erase(mapping->host);
      delete mapping;
    }
  }

 private:
  struct Mapping {
    cl::Handle queue, buffer;
    char* host;
    size_t size;
  };

  Mapping* reuse(size_t size) {
    std::lock_guard lock(mutex_);
    const auto found = cached_.find(size);
    return found == cached_.end() ? nullptr : cached_.extract(found).mapped();
  }

  Mapping* create(size_t size) {
    Device& owner = device(current_device);
    const cl::Handle queue = owner.queue(kMappingStream).handle();
    int status = 0;
    const auto buffer = cl::clCreateBuffer(owner.context, cl::kReadWrite | cl::kAllocHostPtr, size, nullptr, &status);
    cl::check(status, "allocate pinned memory");
    void* host = cl::clEnqueueMapBuffer(queue, buffer, true, cl::kMapReadWrite, 0, size, 0, nullptr, nullptr, &status);
    if (status != 0) cl::clReleaseMemObject(buffer);
    cl::check(status, "map pinned memory");
    auto* mapping = new Mapping{queue, buffer, static_cast<char*>(host), size};
    std::lock_guard lock(mutex_);
    return by_address_[mapping->host] = mapping;
  }

  static void release(void* context) {
    if (forked) return;
    auto* mapping = static_cast<Mapping*>(context);
    std::lock_guard lock(instance().mutex_);
    instance().cached_.emplace(mapping->size, mapping);
  }

  std::mutex mutex_;
  std::multimap<size_t, Mapping*> cached_;
  std::map<const char*, Mapping*> by_address_;
};

}  // namespace ocl
