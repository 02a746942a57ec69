// The few OpenCL entry points that the core calls, declared here so that building needs no SDK.
#pragma once
#include <c10/core/Device.h>
#include <c10/util/Exception.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace ocl::cl {

using Handle = void*;
using EventCallback = void (*)(Handle, int, void*);

constexpr uint64_t kReadWrite = 1, kAllocHostPtr = 1 << 4, kCopyHostPtr = 1 << 5;
constexpr uint64_t kMapReadWrite = 3, kProfilingEnabled = 2;
constexpr unsigned kEventStatus = 0x11D3, kFunctionName = 0x1190;
constexpr unsigned kProfilingQueued = 0x1280, kProfilingStart = 0x1282, kProfilingEnd = 0x1283;
constexpr int kComplete = 0, kQueued = 3, kAllocationFailure = -4, kOutOfResources = -5, kOutOfHostMemory = -6;

// Every enqueue ends with the wait list's length, the wait list and the event to fill.
#define OCL_EVENTS unsigned, const Handle*, Handle*
#define OCL_ENTRY_POINTS(X)                                                                               \
  X(int, clEnqueueBarrierWithWaitList, Handle, OCL_EVENTS)                                                \
  X(int, clEnqueueCopyBuffer, Handle, Handle, Handle, size_t, size_t, size_t, OCL_EVENTS)                 \
  X(int, clEnqueueFillBuffer, Handle, Handle, const void*, size_t, size_t, size_t, OCL_EVENTS)            \
  X(void*, clEnqueueMapBuffer, Handle, Handle, unsigned, uint64_t, size_t, size_t, OCL_EVENTS, int*)      \
  X(int, clEnqueueMarkerWithWaitList, Handle, OCL_EVENTS)                                                 \
  X(int, clEnqueueNDRangeKernel, Handle, Handle, unsigned, const size_t*, const size_t*, const size_t*,   \
    OCL_EVENTS)                                                                                           \
  X(int, clEnqueueReadBuffer, Handle, Handle, unsigned, size_t, size_t, void*, OCL_EVENTS)                \
  X(int, clEnqueueUnmapMemObject, Handle, Handle, void*, OCL_EVENTS)                                      \
  X(int, clEnqueueWriteBuffer, Handle, Handle, unsigned, size_t, size_t, const void*, OCL_EVENTS)         \
  X(Handle, clCreateBuffer, Handle, uint64_t, size_t, void*, int*)                                        \
  X(Handle, clCreateCommandQueue, Handle, Handle, uint64_t, int*)                                         \
  X(int, clFlush, Handle)                                                                                 \
  X(int, clGetEventInfo, Handle, unsigned, size_t, void*, size_t*)                                        \
  X(int, clGetEventProfilingInfo, Handle, unsigned, size_t, void*, size_t*)                               \
  X(int, clGetKernelInfo, Handle, unsigned, size_t, void*, size_t*)                                       \
  X(int, clReleaseEvent, Handle)                                                                          \
  X(int, clReleaseMemObject, Handle)                                                                      \
  X(int, clRetainEvent, Handle)                                                                           \
  X(int, clRetainMemObject, Handle)                                                                       \
  X(int, clSetEventCallback, Handle, int, EventCallback, void*)                                           \
  X(int, clSetKernelArg, Handle, unsigned, size_t, const void*)

#define OCL_DECLARE(Result, name, ...) inline Result (*name)(__VA_ARGS__) = nullptr;
OCL_ENTRY_POINTS(OCL_DECLARE)

inline void bind_entry_points(const std::function<uintptr_t(const char*)>& address_of) {
#define OCL_BIND(Result, name, ...) name = reinterpret_cast<decltype(name)>(address_of(#name));
  OCL_ENTRY_POINTS(OCL_BIND)
}

inline bool is_out_of_memory(int status) { return status == kAllocationFailure || status == kOutOfHostMemory; }

// The allocator defines it: empties the cache, and raises with the sizes.
[[noreturn]] inline void raise_out_of_memory(c10::DeviceIndex device, const std::string& cause);

inline void check(int status, const char* action, c10::DeviceIndex device) {
  if (C10_LIKELY(status >= 0)) return;
  if (is_out_of_memory(status)) {
    raise_out_of_memory(device, c10::str("The driver could not ", action, " (OpenCL error ", status, ")"));
  }
  TORCH_CHECK(false, "The OpenCL driver could not ", action, " (OpenCL error ", status, "). ",
              status == kOutOfResources ? "The device may be out of memory. " : "",
              "If the device was reset or lost, restart the process.");
}

}  // namespace ocl::cl
