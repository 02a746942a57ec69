// Devices, streams and events as PyTorch's device-generic code sees them.
#pragma once
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "allocator.h"

namespace ocl {

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kOcl; }
  c10::Device getDevice() const override { return {kOcl, current_device}; }

  void setDevice(c10::Device target) const override {
    const auto index = or_current(target.index());
    if (index != current_device) device(index);
    current_device = index;
  }

  void uncheckedSetDevice(c10::Device target) const noexcept override { current_device = or_current(target.index()); }

  c10::Device exchangeDevice(c10::Device target) const override {
    const auto previous = getDevice();
    setDevice(target);
    return previous;
  }

  c10::DeviceIndex deviceCount() const noexcept override {
    try {
      return device_count();
    } catch (const std::exception&) {
      return 0;  // the first use of a device raises the cause
    }
  }

  // What a tensor can hold, which is all but the quantized types. An op that has no kernel for one falls back.
  c10::DeviceCapability getDeviceCapability(c10::Device) const override {
    c10::DeviceCapability capability;
    auto& types = capability.capability_data.supported_scalar_types;
    types.has_QInt8 = types.has_QUInt8 = types.has_QInt32 = types.has_QUInt4x2 = types.has_QUInt2x4 = 0;
    return capability;
  }

  c10::Stream getStream(c10::Device on) const override { return stream(on, current_stream.at(or_current(on.index()))); }
  c10::Stream getDefaultStream(c10::Device on) const override { return stream(on, 0); }
  c10::Stream getStreamFromGlobalPool(c10::Device on, bool) const override { return getNewStream(on, 0); }

  c10::Stream getNewStream(c10::Device on, int) const override {
    return stream(on, 1 + device(or_current(on.index())).streams_made++ % kPooledStreams);
  }

  c10::Stream exchangeStream(c10::Stream next) const override {
    return stream(next.device(), std::exchange(current_stream.at(next.device_index()), next.id()));
  }

  void* getStreamNativeHandle(const c10::Stream which) const override { return queue_of(which).native_handle(); }
  void synchronizeStream(const c10::Stream& which) const override { wait_for({&queue_of(which)}); }
  void synchronizeDevice(c10::DeviceIndex index) const override { wait_for(device(or_current(index)).queues()); }

  // An override, where torch has it.
  bool isStreamCapturing(const c10::Stream& which) const {
    return Recorder::is_capturing(which.device_index(), which.id());
  }

  // Whoever is told that the work is over may read its results, so a query raises as a wait does.
  bool queryStream(const c10::Stream& which) const override {
    Queue& queue = queue_of(which);
    Recorder::refuse_on(queue, kWaits);
    const Taint taint = ThreadFailures::on(queue).before_wait();
    if (!queue.is_idle()) return false;
    taint.raise_failure();
    return true;
  }

  void record(void** event, const c10::Stream& on, c10::DeviceIndex, c10::EventFlag flag) const override {
    Queue& queue = queue_of(on);
    const Timing timing = flag == c10::EventFlag::BACKEND_DEFAULT ? Timing::kOn : Timing::kOff;  // enable_timing
    refuse_in_compiled_call();
    Record record = isStreamCapturing(on) ? Record{{}, {}, Recorder::active->number}
                                          : Record{ThreadFailures::on(queue).before_wait(), queue.mark(timing)};
    delete static_cast<Record*>(*event);
    *event = new Record(std::move(record));
  }

  // Each device has its own context, and a queue cannot wait for another context's event.
  void block(void* event, const c10::Stream& on) const override {
    if (!event) return;
    refuse_in_compiled_call();
    if (is_of_this_capture(event)) {
      if (on.device_index() != Recorder::active->tape.device) Recorder::active->refuse("it uses several devices");
      return Recorder::active->join(on.id());
    }
    const Event awaited = event_of(event);
    if (!awaited) return;
    awaited.device() == on.device_index() ? queue_of(on).wait_on_device(awaited) : awaited.wait();
  }

  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override { delete static_cast<Record*>(event); }

  bool queryEvent(void* event) const override {
    refuse_in_compiled_call();
    if (event && !event_of(event).query()) return false;
    synchronizeEvent(event);
    return true;
  }

  void synchronizeEvent(void* event) const override {
    if (!event) return;
    refuse_in_compiled_call();
    if (is_of_this_capture(event)) Recorder::active->refuse(kWaits);
    const Record record = *static_cast<Record*>(event);  // another thread may record it anew during the wait
    record.event.wait();
    record.taint.raise_failure();
  }

  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    TORCH_CHECK(start && end, "Both events must be recorded before calculating elapsed time.");
    TORCH_CHECK(event_of(start) && event_of(end), "An event that was recorded during a capture has no time.");
    return event_of(end).nanoseconds_since(event_of(start)) / 1e6;
  }

  void recordDataPtrOnStream(const c10::DataPtr& pointer, const c10::Stream& on) const override {
    Allocator::instance().recordStream(pointer, on);
  }

 private:
  struct Record {
    Taint taint;  // the recording thread's launches before the event
    Event event;
    uint64_t capture = 0;  // the number of the capture that it was recorded in, in place of an event
  };

  static constexpr auto kWaits = "it waits for the device";

  static void wait_for(c10::ArrayRef<Queue*> queues) {
    if (Recorder::active && !Recorder::active->is_capture) Recorder::active->refuse(kWaits);
    for (Queue* queue : queues) Recorder::refuse_on(*queue, kWaits);
    synchronize(queues);
  }

  static void refuse_in_compiled_call() {
    if (Recorder::active && !Recorder::active->is_capture) Recorder::active->refuse("it uses events");
  }

  static bool is_of_this_capture(void* record) {
    return Recorder::active && Recorder::active->number == static_cast<Record*>(record)->capture;
  }

  static const Event& event_of(void* record) { return static_cast<Record*>(record)->event; }

  static c10::Stream stream(c10::Device on, c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, c10::Device(kOcl, or_current(on.index())), id);
  }
};

}  // namespace ocl
