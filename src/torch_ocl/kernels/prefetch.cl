// OpenCL's own prefetch does nothing on PoCL. No address faults. A driver that goes through SPIR-V has no such builtin.
#if defined(__x86_64__) || defined(__aarch64__)
#define PREFETCH(address) __builtin_prefetch((const void*)(size_t)(address))
#else
#define PREFETCH(address)
#endif
