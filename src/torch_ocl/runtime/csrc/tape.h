// Recorded work, whose buffers are numbered slots. recorder.h writes a tape, and playback.h runs it.
#pragma once
#include <ATen/core/Generator.h>

#include <variant>

#include "block.h"

namespace ocl {

enum class Direction { kUpload, kDownload };

// A flag that any thread may set on a constant object.
class Latch {
 public:
  Latch() = default;
  Latch(const Latch& other) : is_set_(bool(other)) {}
  Latch& operator=(const Latch& other) { return is_set_ = bool(other), *this; }

  operator bool() const { return is_set_.load(std::memory_order_relaxed); }
  void set() const { is_set_.store(true, std::memory_order_relaxed); }

 private:
  mutable std::atomic<bool> is_set_ = false;
};

struct Tape {
  using Index = uint32_t;
  // In place of a slot, among a kernel's buffers.
  static constexpr Index kNoBuffer = ~Index{0}, kFailureFlag = kNoBuffer - 1;

  struct Slot {
    // An input is bound for each run, a temporary is allocated for each, and a fixed block serves them all.
    enum class Kind { kInput, kTemporary, kFixed } kind;
    Block* block = nullptr;  // if it is fixed
    size_t bytes = 0;        // of a temporary
    bool is_result = false;  // it was allocated during the recording, so each run makes it anew
    bool is_written = false;
    bool is_output = false;  // a temporary that outlives the run
  };

  struct Place {
    Index slot;
    size_t offset;
  };

  struct Kernel {
    // The fields of the argument struct that differ from run to run, by position.
    struct Offset {
      size_t position;
      Index input;
    };
    struct Draw {
      size_t position;
      at::Generator generator;
      uint64_t counters;
    };

    cl::Handle handle;
    std::array<size_t, 3> global, local;
    std::string arguments;
    c10::SmallVector<Index, 8> buffers;
    std::vector<Offset> offsets;
    std::vector<Draw> draws;
    std::vector<size_t> tickets;
  };

  struct Copy {
    Place from, to;
    size_t bytes;
  };

  struct Fill {
    Place to;
    size_t bytes;
    std::string pattern;
  };

  struct Transfer {
    Direction direction;
    Place place;
    size_t bytes;
    void* host;
    c10::Storage pinned;
  };

  struct Step {
    std::variant<Kernel, Copy, Fill, Transfer> command;
    c10::SmallVector<Index, 8> slots;
    c10::SmallVector<Index, 4> allocate_before, finish_after;
  };

  c10::DeviceIndex device;
  std::vector<Slot> slots;
  std::vector<Step> steps;
  Latch has_run;
  // Between them, these keep every fixed block.
  std::shared_ptr<PoolLease> pool;
  std::vector<Hold> holds;
};

}  // namespace ocl
