// One run of a tape, on the current stream. It needs no GIL.
#pragma once
#include "commands.h"
#include "generator.h"

namespace ocl {

class Playback {
 public:
  explicit Playback(const Tape& tape) : tape_(tape), queue_(current_queue(tape.device)), bound_(tape.slots.size()) {}

  // The input lies `shift` bytes further into its block than the recorded one did.
  void bind(Tape::Index slot, Block& block, int64_t shift) { bound_[slot] = {&block, shift, hold(block)}; }

  void run() {
    begin_accesses();
    for (const Tape::Step& step : tape_.steps) {
      for (const Tape::Index slot : step.allocate_before) allocate(slot);
      std::visit([this](const auto& command) { enqueue(command); }, step.command);
      for (const Tape::Index slot : step.finish_after) finish(slot);
      queue_.pace();
    }
    tape_.has_run.set();
  }

  c10::DataPtr take_output(Tape::Index slot) {
    if (!bound_[slot].hold) allocate(slot);  // no step uses it
    return Allocator::data_pointer(std::move(bound_[slot].hold));
  }

 private:
  using Kind = Tape::Slot::Kind;

  struct Bound {
    Block* block = nullptr;
    int64_t shift = 0;
    Hold hold;
  };

  void begin_accesses() {
    std::lock_guard lock(block_mutex);
    for (size_t index = 0; index < bound_.size(); index++) {
      const Tape::Slot& slot = tape_.slots[index];
      if (slot.kind == Kind::kTemporary) continue;
      if (slot.kind == Kind::kFixed) (bound_[index].block = slot.block)->record_stream(queue_.stream);
      if (slot.is_result && slot.is_written) slot.block->taint = {};  // the last run's failure is not this one's
      bound_[index].block->begin_access(queue_, slot.is_written, taint_);
    }
  }

  void allocate(Tape::Index slot) {
    Bound& bound = bound_[slot];
    bound.hold = Allocator::instance().take(tape_.device, tape_.slots[slot].bytes);
    bound.block = bound.hold.get();
  }

  // After the slot's last step. Any failure up to here spoils it.
  void finish(Tape::Index index) {
    const Tape::Slot& slot = tape_.slots[index];
    Bound& bound = bound_[index];
    if (slot.is_written && (slot.kind != Kind::kTemporary || slot.is_output)) {
      std::lock_guard lock(block_mutex);
      bound.block->is_blank |= slot.is_result;
      bound.block->end_write(taint_);
    }
    if (!slot.is_output) bound.hold.reset();
  }

  Location locate(const Tape::Place& place) const {
    return {bound_[place.slot].block, place.offset + bound_[place.slot].shift};
  }

  void enqueue(const Tape::Kernel& kernel) {
    if (!kernel.tickets.empty() && !log_) log_ = ThreadFailures::on(queue_).log();
    KernelCommand command{kernel.handle, kernel.global, kernel.local};
    c10::SmallVector<Block*, 12> blocks;
    for (const Tape::Index slot : kernel.buffers) {
      const bool is_flag = slot == Tape::kFailureFlag;
      blocks.push_back(is_flag || slot == Tape::kNoBuffer ? nullptr : bound_[slot].block);
      command.buffers.push_back(is_flag ? log_->flag() : Location{blocks.back()}.buffer());
    }
    command.arguments.assign(kernel.arguments.begin(), kernel.arguments.end());
    char* fields = command.arguments.data();
    for (const auto& [position, input] : kernel.offsets) {
      if (const int64_t shift = bound_[input].shift) write(fields + position, read(fields + position) + shift);
    }
    for (const auto& [position, generator, counters] : kernel.draws) {
      write(fields + position, generator.get<Generator>()->reserve(counters));
    }
    for (const size_t position : kernel.tickets) write(fields + position, log_->next_ticket());
    enqueue_kernel(queue_, std::move(command), blocks, tape_.has_run);
    if (!kernel.tickets.empty()) taint_.add_launch(log_);
  }

  void enqueue(const Tape::Copy& copy) {
    Allocator::instance().enqueue_copy(queue_, locate(copy.from), locate(copy.to), copy.bytes);
  }

  void enqueue(const Tape::Fill& fill) { enqueue_fill(queue_, locate(fill.to), fill.bytes, fill.pattern); }

  void enqueue(const Tape::Transfer& transfer) {
    if (transfer.direction == Direction::kDownload) ThreadFailures::on(queue_).adopt(taint_);
    enqueue_transfer(queue_, transfer.direction, locate(transfer.place), transfer.bytes, transfer.host,
                     transfer.pinned);
  }

  static int64_t read(const char* field) {
    int64_t value = 0;
    std::memcpy(&value, field, sizeof value);
    return value;
  }

  template <typename Value>
  static void write(char* field, const Value& value) {
    std::memcpy(field, &value, sizeof value);
  }

  const Tape& tape_;
  Queue& queue_;
  std::vector<Bound> bound_;  // by slot
  Taint taint_;
  std::shared_ptr<FailureLog> log_;
};

}  // namespace ocl
