// torch.autocast("ocl"), with CUDA's lists of ops and PyTorch's cache of weight casts.
// The kernels are boxed: PyTorch's typed wrappers would be some 120 template instances to build.
#pragma once
#include <ATen/autocast_mode.h>

#include <span>

#include "device.h"

namespace ocl::autocast {

constexpr auto kKey = c10::DispatchKey::AutocastPrivateUse1;
using Arguments = std::span<c10::IValue>;

inline void cast_all(Arguments arguments, at::ScalarType dtype) {
  for (c10::IValue& value : arguments) {
    if (value.isTensor()) value = at::autocast::cached_cast(dtype, value.toTensor(), kOcl);
    if (value.isTensorList()) value = at::autocast::cached_cast(dtype, at::TensorList(value.toTensorVector()), kOcl);
  }
}

inline void to_lower_precision(Arguments arguments) { cast_all(arguments, at::autocast::get_autocast_dtype(kOcl)); }
inline void to_float32(Arguments arguments) { cast_all(arguments, at::kFloat); }

// For ops whose last argument is an optional dtype.
inline void accumulate_in_float32(Arguments arguments) {
  if (arguments.back().isNone() && at::autocast::is_eligible(arguments.front().toTensor(), kOcl)) {
    arguments.back() = at::kFloat;
  }
}

inline void to_widest(Arguments arguments) {
  at::ScalarType widest = at::autocast::get_autocast_dtype(kOcl);
  for (const c10::IValue& value : arguments) {
    if (value.isTensor()) widest = at::autocast::prioritize(widest, value.toTensor(), kOcl);
  }
  cast_all(arguments, widest);
}

inline void refuse_binary_cross_entropy(Arguments) {
  TORCH_CHECK(false, "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast. Drop the "
                     "sigmoid before them, and use binary_cross_entropy_with_logits or BCEWithLogitsLoss.");
}

template <void (*policy)(Arguments)>
void call_with(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(kKey);
  policy(Arguments(*stack).last(op.schema().arguments().size()));
  op.callBoxed(stack);
}

template <void (*policy)(Arguments)>
void register_policy(torch::Library& aten, std::initializer_list<std::string> listed) {
  for (std::string name : listed) {
    if (const size_t comma = name.find(", "); comma != std::string::npos) name.replace(comma, 2, ".");
    aten.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<call_with<policy>>());
  }
}

inline void register_ops(torch::Library& aten) {
#define OCL_LISTED(...) #__VA_ARGS__,
#define OCL_LISTED_BY_NAME(function, name, ...) name,
  register_policy<to_lower_precision>(aten, {AT_FORALL_LOWER_PRECISION_FP(OCL_LISTED)});
  register_policy<to_float32>(aten, {AT_FORALL_FP32(OCL_LISTED)});
  register_policy<to_float32>(aten, {AT_FORALL_DIFFERENT_REDISPATCH_SIGNATURE(OCL_LISTED_BY_NAME)});
  register_policy<accumulate_in_float32>(aten, {AT_FORALL_FP32_SET_OPT_DTYPE(OCL_LISTED)});
  register_policy<to_widest>(aten, {AT_FORALL_PROMOTE(OCL_LISTED)});
  // PyTorch registers this one for CUDA outside its lists, in the versions that have it.
  if (c10::Dispatcher::singleton().findSchema({"aten::linalg_matrix_sqrth", ""})) {
    register_policy<to_float32>(aten, {"linalg_matrix_sqrth"});
  }
  register_policy<refuse_binary_cross_entropy>(aten, {"binary_cross_entropy"});
}

}  // namespace ocl::autocast
