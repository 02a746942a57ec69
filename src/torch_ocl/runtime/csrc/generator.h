// The random generator: a Philox seed and counter, with the same 16-byte state as CUDA's.
#pragma once
#include <ATen/Utils.h>
#include <ATen/core/Generator.h>
#include <ATen/EmptyTensor.h>

#include <cstring>

#include "recorder.h"

namespace ocl {

class Generator final : public c10::GeneratorImpl {
 public:
  struct State {
    uint64_t seed = c10::default_rng_seed_val, offset = 0;
  };

  explicit Generator(c10::DeviceIndex index)
      : c10::GeneratorImpl(c10::Device(kOcl, index), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  static c10::DeviceType device_type() { return kOcl; }

  // The state for one launch, which may draw up to `counters` Philox blocks from each subsequence.
  State reserve(uint64_t counters) {
    std::lock_guard lock(mutex_);
    const State reserved = state_;
    state_.offset += counters;
    return reserved;
  }

  void set_current_seed(uint64_t seed) override { change({seed, 0}); }
  uint64_t current_seed() const override { return state_.seed; }
  void set_offset(uint64_t offset) override { change({state_.seed, offset}); }
  uint64_t get_offset() const override { return state_.offset; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state_.seed;
  }

  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof state_, "RNG state is wrong size: ocl's is ", sizeof state_, " bytes");
    State given;
    std::memcpy(&given, state.data(), sizeof given);
    change(given);
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    at::Tensor state = at::detail::empty_cpu({sizeof state_}, at::kByte);
    std::memcpy(state.data_ptr(), &state_, sizeof state_);
    return state.getIntrusivePtr();
  }

 private:
  void change(State state) {
    if (Recorder::active) Recorder::active->note_new_state(this);
    state_ = state;
  }

  Generator* clone_impl() const override {
    auto* clone = new Generator(device().index());
    clone->state_ = state_;
    return clone;
  }

  State state_;
};

// One for every possible index, so that seeding starts no driver.
inline const at::Generator& default_generator(c10::DeviceIndex index) {
  static const auto& generators = *[] {
    const auto paused = Recorder::pause();
    auto* all = new std::vector<at::Generator>;
    for (c10::DeviceIndex device = 0; device < kMaxDevices; device++) {
      all->push_back(at::make_generator<Generator>(device));
      all->back().seed();
    }
    return all;
  }();
  return generators.at(or_current(index));
}

}  // namespace ocl
