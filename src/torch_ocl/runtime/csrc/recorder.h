// Writes one thread's work to a tape.
//
// A graph's capture only records, and allocates from a private pool. A compiled call's recording also runs the work.
#pragma once
#include <c10/util/ScopeExit.h>

#include <unordered_set>

#include "tape.h"

namespace ocl {

class Recorder {
 public:
  // This thread's, unless it is paused.
  static inline thread_local Recorder* active = nullptr;

  // The recorder that takes this thread's work on a queue.
  static Recorder* of(const Queue& queue) { return C10_UNLIKELY(active) && active->takes(queue) ? active : nullptr; }

  static bool is_capturing(c10::DeviceIndex device, c10::StreamId stream) {
    return active && active->is_capture && active->has_joined(device, stream);
  }

  // For what no tape can hold. A capture raises. A compiled call goes on, and is not replayed.
  static void refuse_on(const Queue& queue, std::string_view cause) {
    if (Recorder* recorder = of(queue)) recorder->refuse(cause);
  }

  // With a pool, it is a capture.
  static std::shared_ptr<Recorder> begin(const Queue& queue, std::shared_ptr<PoolLease> pool = nullptr) {
    TORCH_CHECK(!owner_, "This thread is already capturing an ocl graph, or recording a compiled call");
    owner_.reset(new Recorder(queue, std::move(pool)));
    active = owner_.get();
    return owner_;
  }

  bool is_this_threads() const { return owner_.get() == this; }

  void end() {
    if (!is_this_threads()) return;
    active = nullptr;
    owner_.reset();
  }

  // Until the result is destroyed, this thread's work runs unrecorded.
  [[nodiscard]] static auto pause() {
    return c10::make_scope_exit([was_active = std::exchange(active, nullptr) != nullptr] {
      if (was_active) active = owner_.get();
    });
  }

  const bool is_capture;
  const uint64_t number = ++count_;
  Tape tape;
  std::string refusal;  // the first

  void refuse(std::string_view cause) {
    if (refusal.empty()) refusal = cause;
    TORCH_CHECK(!is_capture, "An ocl graph cannot capture this: ", cause, ".");
  }

  // A tape runs on one stream, in the order of recording, which meets every wait between the streams that joined.
  void join(c10::StreamId stream) { streams_.set(stream); }

  std::shared_ptr<PrivatePool> pool() const { return tape.pool ? tape.pool->pool : nullptr; }

  void add_input(const Block& block) { add_slot(block, {Kind::kInput}); }

  bool is_input(Tape::Index slot) const { return tape.slots[slot].kind == Kind::kInput; }

  void add_allocation(Block& block) {
    add_slot(block, is_capture ? Tape::Slot{Kind::kFixed, &block, 0, true}
                               : Tape::Slot{Kind::kTemporary, nullptr, block.requested, true});
  }

  // A block that is new to the tape is fixed, and stays for as long as the tape does.
  Tape::Index slot_of(Block& block) {
    if (const auto found = slots_.find(block.allocation); found != slots_.end()) return found->second;
    if (!block.pool || block.pool != pool()) tape.holds.push_back(hold(block));
    return add_slot(block, {Kind::kFixed, &block});
  }

  // These name the buffers of the command that add() is given next.
  Tape::Index use(Block& block, bool is_written) {
    const Tape::Index slot = slot_of(block);
    tape.slots[slot].is_written |= is_written;
    used_.push_back(slot);
    return slot;
  }
  Tape::Place use(const Location& location, bool is_written) {
    return {use(*location.block, is_written), location.offset};
  }

  template <typename Command>
  void add(Command command) {
    tape.steps.push_back({std::move(command), std::exchange(used_, {})});
  }

  void note_draw(const c10::GeneratorImpl* generator) {
    if (reset_.contains(generator)) refuse(kSetsGenerator);
    drawn_.insert(generator);
  }

  // A run draws from wherever the generator stands, so it could not repeat a restored state's numbers.
  void note_new_state(const c10::GeneratorImpl* generator) {
    if (!is_capture || drawn_.contains(generator)) refuse(kSetsGenerator);
    reset_.insert(generator);
  }

  // Each slot lives from its first step to its last.
  Tape finish() {
    std::vector<bool> is_begun(tape.slots.size()), is_finished(tape.slots.size());
    for (Tape::Step& step : tape.steps) {
      for (const Tape::Index slot : step.slots) {
        if (!is_begun[slot] && tape.slots[slot].kind == Kind::kTemporary) step.allocate_before.push_back(slot);
        is_begun[slot] = true;
      }
    }
    for (auto step = tape.steps.rbegin(); step != tape.steps.rend(); ++step) {
      for (const Tape::Index slot : step->slots) {
        if (!is_finished[slot]) step->finish_after.push_back(slot);
        is_finished[slot] = true;
      }
    }
    return std::move(tape);
  }

 private:
  using Kind = Tape::Slot::Kind;
  static constexpr auto kSetsGenerator =
      "it seeds or restores a random generator, as activation checkpointing does around dropout";

  Recorder(const Queue& queue, std::shared_ptr<PoolLease> pool) : is_capture(pool != nullptr) {
    tape.device = queue.device;
    tape.pool = std::move(pool);
    join(queue.stream);
  }

  bool has_joined(c10::DeviceIndex device, c10::StreamId stream) const {
    return device == tape.device && streams_.test(stream);
  }

  bool takes(const Queue& queue) {
    if (has_joined(queue.device, queue.stream)) return true;
    if (!is_capture) refuse("it uses several streams or devices");
    return false;
  }

  Tape::Index add_slot(const Block& block, Tape::Slot slot) {
    tape.slots.push_back(slot);
    return slots_[block.allocation] = static_cast<Tape::Index>(tape.slots.size() - 1);
  }

  static inline thread_local std::shared_ptr<Recorder> owner_;
  static inline std::atomic<uint64_t> count_ = 0;

  Block::Streams streams_;
  std::unordered_map<uint64_t, Tape::Index> slots_;  // by allocation
  c10::SmallVector<Tape::Index, 8> used_;
  std::unordered_set<const c10::GeneratorImpl*> drawn_, reset_;
};

}  // namespace ocl
