// One OpenCL buffer of the allocator, and what its next user must wait for or be told.
#pragma once
#include <bitset>
#include <map>

#include "failures.h"

namespace ocl {

// Guards the mutable fields of every block that is in use.
inline std::mutex& block_mutex = *new std::mutex;

struct Block;

// The blocks that graphs were captured with. Only another capture may reuse them, since each replay writes to them.
struct PrivatePool {
  std::multimap<std::pair<c10::DeviceIndex, size_t>, Block*> free;
  bool is_leased = true;
};

// Graphs share it. When it ends, the pool's blocks go back to the driver, each once it is free.
struct PoolLease {
  PoolLease() = default;
  PoolLease(const PoolLease&) = delete;
  ~PoolLease();

  const std::shared_ptr<PrivatePool> pool = std::make_shared<PrivatePool>();
};

struct Block {
  using Streams = std::bitset<kMaxStreams>;

  // A copy from or to the host that the host did not wait for.
  struct Transfer {
    Event event;
    Streams ordered;  // those that are already behind it
  };

  cl::Handle buffer;
  uintptr_t address;
  size_t size, requested;
  c10::DeviceIndex device;
  c10::StreamId stream;
  Streams other_streams;
  Transfer upload, download;
  Taint taint;
  bool is_blank = true;  // the first write makes a result, and later ones change it in place
  uint64_t allocation = 0;       // tells this use of the block from earlier ones
  std::atomic<int> holders = 1;  // its storage, and tapes
  std::shared_ptr<PrivatePool> pool;
  std::atomic<bool> is_resident = false;  // the driver has accepted a command on it, and so has found it memory

  // Libraries start an upload on a side stream and use the tensor at once, which CUDA's timing mostly forgives.
  void begin_access(Queue& queue, bool writes, Taint& read) {
    if (upload.event) order_after(upload, queue);
    if (writes && download.event) order_after(download, queue);
    if (C10_LIKELY(taint.empty())) return;
    taint.drop_clean();
    read.add(taint);
  }

  // `read` includes this block's own taint, from begin_access().
  void end_write(const Taint& read) {
    if (!read.empty()) taint = is_blank ? read : read.until_raised();
    is_blank = false;
  }

  void record_transfer(Transfer& transfer, Event event, const Queue& queue) {
    transfer = {std::move(event), Streams().set(queue.stream)};
    record_stream(queue.stream);
  }

  void record_stream(c10::StreamId user) {
    if (user != stream) other_streams.set(user);
  }

 private:
  void order_after(Transfer& transfer, Queue& queue) {
    if (transfer.ordered[queue.stream]) return;
    if (transfer.event.status() > 0) queue.wait_on_device(transfer.event);
    transfer.ordered.set(queue.stream);
    record_stream(queue.stream);
  }
};

// Keeps a block from being freed.
struct Release {
  void operator()(Block* block) const;
};
using Hold = std::unique_ptr<Block, Release>;

inline Hold hold(Block& block) {
  block.holders++;
  return Hold(&block);
}

struct Location {
  Block* block = nullptr;  // none for a tensor without elements
  size_t offset = 0;

  cl::Handle buffer() const { return block ? block->buffer : nullptr; }
};

}  // namespace ocl
