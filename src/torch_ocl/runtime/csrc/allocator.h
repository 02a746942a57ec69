// The caching allocator. Each block is one OpenCL buffer with a virtual address, since buffers have none.
#pragma once
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/util/llvmMathExtras.h>

#include <map>

#include "recorder.h"
#include "timeline.h"

namespace ocl {

// Sixteen sizes to each power of two: at most 6% is wasted, and changing shapes meet a bounded set of sizes.
inline size_t size_class(size_t bytes) {
  const size_t step = std::max<size_t>(512, c10::llvm::PowerOf2Floor(bytes) / 16);
  return (bytes + step - 1) / step * step;
}

class Allocator final : public c10::DeviceAllocator {
 public:
  static Allocator& instance() {
    static auto* allocator = new Allocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override { return allocate_on(current_device, bytes); }

  c10::DataPtr allocate_on(c10::DeviceIndex index, size_t bytes) {
    device(index);
    if (bytes == 0) return {nullptr, c10::Device(kOcl, index)};
    return data_pointer(C10_UNLIKELY(Recorder::active) ? take_recorded(index, bytes) : take(index, bytes));
  }

  Hold take(c10::DeviceIndex index, size_t bytes, const std::shared_ptr<PrivatePool>& private_pool = nullptr) {
    Device& owner = device(index);
    Pool& pool = pools_[index];
    const size_t size = bytes > owner.largest_buffer ? bytes : std::min(size_class(bytes), owner.largest_buffer);
    for (const bool is_retry : {false, true}) {
      if (is_retry) prepare_retry(index);
      std::lock_guard lock(mutex_);
      // A private pool cannot give unused sizes back, so it takes a looser fit.
      Block* block = private_pool ? reuse(private_pool->free, index, size, 2 * size)
                                  : reuse(pool.cached, current_stream[index], size, size + size / 8);
      if (!block) block = create(pool, owner, index, size);
      if (!block) continue;
      if (private_pool) block->pool = private_pool;
      block->requested = bytes;
      block->allocation = ++allocations_;
      block->holders.store(1, std::memory_order_relaxed);
      count_use(pool, *block, +1);
      return Hold(block);
    }
    raise_out_of_memory(index, "Tried to allocate " + c10::CachingAllocator::format_size(bytes));
  }

  static c10::DataPtr data_pointer(Hold held) {
    Block* block = held.release();
    return {reinterpret_cast<void*>(block->address), block, &release, c10::Device(kOcl, block->device)};
  }

  Location locate(const c10::DataPtr& pointer) {
    Block* block = block_of(pointer);
    return {block, block ? reinterpret_cast<uintptr_t>(pointer.get()) - block->address : 0};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    if (bytes == 0) return;
    Block &target = *instance().block_at(to), &source = *instance().block_at(from);
    Queue& queue = current_queue(target.device);
    {
      std::lock_guard lock(block_mutex);
      source.begin_access(queue, false, target.taint);
      target.is_blank = false;
    }
    instance().enqueue_copy(queue, {&source, reinterpret_cast<uintptr_t>(from) - source.address},
                            {&target, reinterpret_cast<uintptr_t>(to) - target.address}, bytes);
  }

  void enqueue_copy(Queue& queue, const Location& from, const Location& to, size_t bytes) {
    if (Recorder* recorder = Recorder::of(queue)) {
      const Tape::Place source = recorder->use(from, false);
      recorder->add(Tape::Copy{source, recorder->use(to, true), bytes});
      if (recorder->is_input(source.slot)) recorder->refuse("it copies an argument's whole storage");
      if (recorder->is_capture) return;
    }
    const auto copy = [=, source = from.buffer(), target = to.buffer()](cl::Handle on, cl::Handle* event = nullptr) {
      return cl::clEnqueueCopyBuffer(on, source, target, from.offset, to.offset, bytes, 0, nullptr, event);
    };
    if (may_defer(queue, {from.block, to.block})) return queue.defer(copy);
    queue.check(submit(queue, {Command::Kind::kCopy, bytes}, {from.block, to.block}, copy), "copy a buffer");
  }

  // A deferred command could not be tried again with more room, nor profiled.
  static bool may_defer(const Queue& queue, c10::ArrayRef<Block*> blocks) {
    const auto is_resident = [](const Block* block) { return !block || block->is_resident; };
    return queue.is_deferring() && !Timeline::is_recording() && std::ranges::all_of(blocks, is_resident);
  }

  // `enqueue` gets the OpenCL queue, and where to leave the command's event if anyone wants it.
  template <typename Enqueue>
  int submit(Queue& queue, const Command& command, c10::ArrayRef<Block*> blocks, const Enqueue& enqueue,
             cl::Handle* event = nullptr, Timing timing = Timing::kOff) {
    const bool is_profiled = Timeline::is_recording();
    const int64_t start = is_profiled ? c10::getTime() : 0;
    cl::Handle profiled = nullptr;
    const auto with_event = [&](cl::Handle on) { return enqueue(on, is_profiled ? &profiled : event); };
    const int status = submit_with_retry(queue, with_event, is_profiled ? Timing::kOn : timing);
    if (status < 0) return status;
    for (Block* block : blocks) {
      if (block) block->is_resident.store(true, std::memory_order_relaxed);
    }
    if (C10_UNLIKELY(profiled)) {
      if (event) cl::clRetainEvent(*event = profiled);
      timeline.add(command, queue, start, Event(profiled, queue.device));
    }
    return status;
  }

  // Drivers may give a buffer its memory only at first use, so any enqueue can be the one that runs out.
  template <typename Enqueue>
  int submit_with_retry(Queue& queue, const Enqueue& enqueue, Timing timing) {
    const auto may_be_short = [&](int status) {
      return status == cl::kOutOfResources ? traits[queue.device].hides_out_of_memory : cl::is_out_of_memory(status);
    };
    int status = queue.submit(enqueue, timing);
    if (C10_LIKELY(!may_be_short(status))) return status;
    prepare_retry(queue.device);  // its wait raises if the device is lost
    status = queue.submit(enqueue, timing);
    if (!may_be_short(status)) return status;
    raise_out_of_memory(queue.device, "The driver could not provide an op's buffers",
                        cl::is_out_of_memory(status) ? ""
                                                     : " The driver gives the same error (-5) for a device that was "
                                                       "reset or lost: if small ops fail too, restart the process.");
  }

  // Work that the driver gave up after accepting it cannot be tried again, but the next op finds more room.
  [[noreturn]] void give_up(c10::DeviceIndex index, const std::string& cause) {
    {
      std::lock_guard lock(mutex_);
      free_cached(pools_[index]);
    }
    raise_out_of_memory(index, cause);
  }

  void set_memory_fraction(c10::DeviceIndex index, double fraction) {
    device(index);
    std::lock_guard lock(mutex_);
    pools_[index].fraction = fraction;
  }

  bool initialized() override { return true; }

  void emptyCache(c10::MempoolId_t = {0, 0}) override {
    if (forked) return;
    for (c10::DeviceIndex index = 0; index < kMaxDevices; index++) {
      if (is_started(index)) free_cached_and_wait(index);
    }
  }

  void recordStream(const c10::DataPtr& pointer, c10::Stream stream) override {
    Block* block = block_of(pointer);
    std::lock_guard lock(block_mutex);
    if (block && stream.device_index() == block->device) block->record_stream(stream.id());
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    std::lock_guard lock(mutex_);
    return pools_.at(index).stats;
  }

  void resetAccumulatedStats(c10::DeviceIndex index) override {
    for_each_stat(index, [](auto& stat) { stat.reset_accumulated(); });
    std::lock_guard lock(mutex_);
    auto& stats = pools_.at(index).stats;
    stats.num_alloc_retries = stats.num_ooms = stats.num_device_alloc = stats.num_device_free = 0;
  }

  void resetPeakStats(c10::DeviceIndex index) override {
    for_each_stat(index, [](auto& stat) { stat.reset_peak(); });
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    const size_t total = device(index).memory;
    const size_t unreserved = total - getDeviceStats(index).reserved_bytes[0].current;
    py::gil_scoped_acquire gil;
    return {python.available_memory(static_cast<int>(index), unreserved).cast<size_t>(), total};
  }

 private:
  friend struct PoolLease;
  friend struct Release;

  struct Pool {
    std::multimap<std::pair<c10::StreamId, size_t>, Block*> cached;
    c10::CachingDeviceAllocator::DeviceStats stats;
    double fraction = 1;
    size_t most_in_use = 0;  // unlike the peak among the statistics, never reset
    size_t reserved() const { return stats.reserved_bytes[0].current; }
  };

  Hold take_recorded(c10::DeviceIndex index, size_t bytes) {
    Recorder* recorder = Recorder::of(current_queue(index));
    if (!recorder) return take(index, bytes);
    Hold block = take(index, bytes, recorder->pool());
    recorder->add_allocation(*block);
    std::lock_guard lock(block_mutex);  // other graphs' replays still use a private block while it is free
    block->taint = {};
    return block;
  }

  void prepare_retry(c10::DeviceIndex index) {
    free_cached_and_wait(index);
    std::lock_guard lock(mutex_);
    pools_[index].stats.num_alloc_retries++;
  }

  [[noreturn]] void raise_out_of_memory(c10::DeviceIndex index, const std::string& attempt, const char* hint = "") {
    using c10::CachingAllocator::format_size;
    const Device& owner = device(index);
    std::lock_guard lock(mutex_);
    Pool& pool = pools_[index];
    pool.stats.num_ooms++;
    C10_THROW_ERROR(OutOfMemoryError,
                    c10::str("ocl out of memory. ", attempt, " on ocl:", static_cast<int>(index), ", which allows ",
                             format_size(owner.memory * pool.fraction), " in all and ",
                             format_size(owner.largest_buffer), " in one tensor; ",
                             format_size(pool.stats.allocated_bytes[0].current), " is allocated.", hint));
  }

  template <typename Place>
  static Block* reuse(std::multimap<std::pair<Place, size_t>, Block*>& free, Place place, size_t least, size_t most) {
    const auto best = free.lower_bound({place, least});
    if (best == free.end() || best->first > std::pair(place, most)) return nullptr;
    Block* block = best->second;
    free.erase(best);
    return block;
  }

  Block* create(Pool& pool, Device& owner, c10::DeviceIndex index, size_t size) {
    if (size > owner.largest_buffer || pool.reserved() + size > owner.memory * pool.fraction) return nullptr;
    drop_stale_sizes(pool, size);
    int status = 0;
    const uint64_t flags = traits[index].buffer_flags(size);
    const cl::Handle buffer = cl::clCreateBuffer(owner.context, flags, size, nullptr, &status);
    if (cl::is_out_of_memory(status) || status == cl::kOutOfResources) return nullptr;
    cl::check(status, "create a buffer", index);
    auto* block = new Block{buffer, next_address_, size, 0, index, current_stream[index]};
    next_address_ += size_class(size);
    by_address_[block->address] = block;
    pool.stats.reserved_bytes[0].increase(size);
    pool.stats.segment[0].increase(1);
    pool.stats.num_device_alloc++;
    return block;
  }

  // Blocks are never split or joined, so tensors that keep growing would leave one behind in every size class.
  void drop_stale_sizes(Pool& pool, size_t wanted) {
    constexpr size_t kTimesMostInUse = 3, kSlack = 256 << 20;
    const auto& in_use = pool.stats.allocated_bytes[0];
    pool.most_in_use = std::max<size_t>({pool.most_in_use, static_cast<size_t>(in_use.peak), in_use.current + wanted});
    if (pool.reserved() + wanted > kTimesMostInUse * pool.most_in_use + kSlack) free_cached(pool);
  }

  static void release(void* context) {
    if (forked) return;
    auto* block = static_cast<Block*>(context);
    if (C10_UNLIKELY(block->holders > 1) && --block->holders > 0) return;
    if (C10_UNLIKELY(block->pool)) return instance().release_private(block);
    if (block->other_streams.any()) order_after_other_streams(*block);
    block->upload = block->download = {};
    block->taint = {};
    block->is_blank = true;
    Allocator& self = instance();
    std::lock_guard lock(self.mutex_);
    Pool& pool = self.pools_[block->device];
    count_use(pool, *block, -1);
    // Equal keys are taken from the front, so the block that was used last, and is likeliest in cache, goes first.
    const std::pair key(block->stream, block->size);
    pool.cached.emplace_hint(pool.cached.lower_bound(key), key, block);
  }

  void release_private(Block* block) {
    std::lock_guard lock(mutex_);
    count_use(pools_[block->device], *block, -1);
    if (!block->pool->is_leased) return destroy(block);
    block->pool->free.emplace(std::pair(block->device, block->size), block);
  }

  void end_lease(PrivatePool& pool) {
    if (forked) return;
    std::lock_guard lock(mutex_);
    pool.is_leased = false;
    for (auto& [key, block] : std::exchange(pool.free, {})) destroy(block);
  }

  // The block's next user is on its own stream, so that stream waits for the others that used it.
  static void order_after_other_streams(Block& block) noexcept {
    try {
      Device& owner = device(block.device);
      for (c10::StreamId stream = 0; stream < kMaxStreams; stream++) {
        if (block.other_streams[stream]) owner.queue(block.stream).wait_on_device(owner.queue(stream).mark());
      }
    } catch (const c10::Error&) {
      // A deleter may not throw. The device is lost, and its next use says so.
    }
    block.other_streams.reset();
  }

  // The driver frees a released buffer only once the work that uses it is over.
  void free_cached_and_wait(c10::DeviceIndex index) {
    Device& owner = device(index);
    {
      std::lock_guard lock(mutex_);
      free_cached(pools_[index]);
    }
    for (Queue* queue : owner.queues()) queue->mark().wait();
  }

  void free_cached(Pool& pool) {
    for (auto& [key, block] : std::exchange(pool.cached, {})) destroy(block);
  }

  void destroy(Block* block) {
    auto& stats = pools_[block->device].stats;
    for (Queue* queue : started_devices[block->device].load()->queues()) queue->keep_for_backlog(block->buffer);
    cl::clReleaseMemObject(block->buffer);
    by_address_.erase(block->address);
    stats.reserved_bytes[0].decrease(block->size);
    stats.segment[0].decrease(1);
    stats.num_device_free++;
    delete block;
  }

  static void count_use(Pool& pool, const Block& block, int sign) {
    const auto count = [sign](auto& stats, size_t amount) {
      sign > 0 ? stats[0].increase(amount) : stats[0].decrease(amount);
    };
    count(pool.stats.allocation, 1);
    count(pool.stats.active, 1);
    count(pool.stats.allocated_bytes, block.size);
    count(pool.stats.active_bytes, block.size);
    count(pool.stats.requested_bytes, block.requested);
    if (C10_LIKELY(!Timeline::is_recording())) return;
    c10::reportMemoryUsageToProfiler(reinterpret_cast<void*>(block.address), sign * static_cast<int64_t>(block.size),
                                     pool.stats.allocated_bytes[0].current, pool.reserved(), {kOcl, block.device});
  }

  template <typename Visit>
  void for_each_stat(c10::DeviceIndex index, const Visit& visit) {
    std::lock_guard lock(mutex_);
    auto& all = pools_.at(index).stats;
    for (auto* stats : {&all.allocation, &all.segment, &all.active, &all.allocated_bytes, &all.reserved_bytes,
                        &all.active_bytes, &all.requested_bytes}) {
      visit((*stats)[0]);
    }
  }

  // A slice of a storage has another deleter and context, so only its address can be trusted.
  Block* block_of(const c10::DataPtr& pointer) {
    if (C10_LIKELY(pointer.get_deleter() == &release)) return static_cast<Block*>(pointer.get_context());
    return pointer.get() ? block_at(pointer.get()) : nullptr;
  }

  Block* block_at(const void* pointer) {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    std::lock_guard lock(mutex_);
    const auto after = by_address_.upper_bound(address);
    Block* block = after == by_address_.begin() ? nullptr : std::prev(after)->second;
    TORCH_CHECK(block && address <= block->address + block->size, "This tensor's memory is not an ocl buffer");
    return block;
  }

  std::mutex mutex_;
  std::array<Pool, kMaxDevices> pools_;
  std::map<uintptr_t, Block*> by_address_;
  uint64_t allocations_ = 0;
  uintptr_t next_address_ = uintptr_t{1} << 56;  // no host mapping is here, so a stray access faults
};

inline void Release::operator()(Block* block) const { Allocator::release(block); }

inline PoolLease::~PoolLease() { Allocator::instance().end_lease(*pool); }

inline void cl::raise_out_of_memory(c10::DeviceIndex device, const std::string& cause) {
  Allocator::instance().give_up(device, cause);
}

}  // namespace ocl
