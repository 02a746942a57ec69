// The kernel behind every routed op: look the signature up, ask Python on a miss, and follow the route.
#pragma once
#include <c10/util/ScopeExit.h>
#include <pybind11/stl.h>
#include <torch/csrc/jit/frontend/tracer.h>

#include <unordered_map>
#include <variant>

#include "python_values.h"
#include "signature.h"

namespace ocl {

inline bool have_equal_signs(c10::complex<double> a, c10::complex<double> b) {
  return std::signbit(a.real()) == std::signbit(b.real()) && std::signbit(a.imag()) == std::signbit(b.imag());
}

// The route holds only while `scalar == constant` stays as the planner saw it.
struct ScalarGuard {
  size_t slot;
  c10::Scalar constant;
  bool is_equal;
  bool is_exact;  // the plan holds the value itself, so the sign of a zero counts

  bool holds(const Call& call) const {
    const c10::Scalar& value = call.scalars[slot];
    if (is_exact && !have_equal_signs(value.toComplexDouble(), constant.toComplexDouble())) return false;
    if (value.isComplex() || constant.isComplex()) {
      return (value.toComplexDouble() == constant.toComplexDouble()) == is_equal;
    }
    if (value.type() == at::kLong && constant.type() == at::kLong) {
      return (value.toLong() == constant.toLong()) == is_equal;
    }
    const double left = value.toDouble(), right = constant.toDouble();
    return (left == right || (std::isnan(left) && std::isnan(right))) == is_equal;
  }
};

// `out=` arguments to give new sizes and strides before the call is routed again.
using Resizes = std::vector<std::tuple<size_t, std::vector<int64_t>, std::vector<int64_t>>>;

// A Python function of the op's arguments. The last owner may be a thread without the GIL.
using Handler = std::shared_ptr<py::object>;

inline Handler make_handler(py::object function) {
  return {new py::object(std::move(function)), [](py::object* owned) {
            py::gil_scoped_acquire gil;
            delete owned;
          }};
}

struct Route {
  // The dispatch key names PyTorch's own composite kernel.
  std::variant<std::shared_ptr<Plan>, Handler, Resizes, c10::DispatchKey> action;
  std::vector<ScalarGuard> guards;
  size_t optional_workspace = 0;  // of a plan whose solver was chosen by the memory that was free at the time

  bool is_plan() const { return std::holds_alternative<std::shared_ptr<Plan>>(action); }
};

// Bounded by two generations: a route that goes unused while the young one fills is dropped.
class RouteCache {
 public:
  std::shared_ptr<Route> find(const Signature& signature) {
    std::lock_guard lock(mutex_);
    auto found = young_.find(signature.key);
    if (found == young_.end()) {
      auto survivor = old_.extract(signature.key);
      if (!survivor) return nullptr;
      found = young_.insert(std::move(survivor)).position;
    }
    for (const auto& route : found->second) {
      const auto holds = [&](const ScalarGuard& guard) { return guard.holds(signature.call); };
      if (std::all_of(route->guards.begin(), route->guards.end(), holds)) return route;
    }
    return nullptr;
  }

  void add(const std::string& key, std::shared_ptr<Route> route) {
    Generation dropped;  // destroyed after the lock, since that can take the GIL
    std::shared_ptr<Route> displaced;
    std::lock_guard lock(mutex_);
    if (young_.size() >= kGenerationSize) dropped = std::exchange(old_, std::exchange(young_, {}));
    auto& variants = young_[key];
    variants.insert(variants.begin(), std::move(route));
    if (variants.size() > kVariants) {
      displaced = std::move(variants.back());
      variants.pop_back();
    }
  }

  void clear() {
    std::array<Generation, 2> dropped;
    std::lock_guard lock(mutex_);
    dropped = {std::exchange(young_, {}), std::exchange(old_, {})};
    times_cleared_++;
  }

  uint64_t times_cleared() const { return times_cleared_; }

  size_t size() {
    std::lock_guard lock(mutex_);
    return young_.size() + old_.size();
  }

 private:
  static constexpr size_t kGenerationSize = 8192, kVariants = 16;
  using Generation = std::unordered_map<std::string, std::vector<std::shared_ptr<Route>>>;
  std::mutex mutex_;
  Generation young_, old_;
  std::atomic<uint64_t> times_cleared_ = 0;
};
inline RouteCache& routes = *new RouteCache;

inline py::list to_python(c10::ArrayRef<Place> places) {
  py::list list;
  for (const auto& [argument, position] : places) list.append(py::make_tuple(argument, position));
  return list;
}

inline std::shared_ptr<Route> resolve(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> values,
                                      const Signature& signature, std::optional<size_t> workspace_limit = {}) {
  const auto paused = Recorder::pause();  // planning may measure, test and time
  device(signature.call.device);
  py::gil_scoped_acquire gil;
  return python
      .resolve(schema.name(), schema.overload_name(), to_python(values, schema.arguments()),
               static_cast<int>(signature.call.device), to_python(signature.tensor_places),
               to_python(signature.scalar_places), signature.overlaps, workspace_limit)
      .cast<std::shared_ptr<Route>>();
}

// Free memory is no part of a signature, so a plan that no longer fits gives way to one with less workspace.
inline c10::SmallVector<c10::IValue, 3> replay(std::shared_ptr<Route> route, const c10::FunctionSchema& schema,
                                               c10::ArrayRef<c10::IValue> values, const Signature& signature) {
  for (bool is_replanned = false;; is_replanned = true) {
    const size_t steps = Recorder::active ? Recorder::active->tape.steps.size() : 0;
    try {
      auto results = std::get<std::shared_ptr<Plan>>(route->action)->replay(signature.call);
      if (is_replanned) routes.add(signature.key, route);
      return results;
    } catch (const c10::OutOfMemoryError&) {
      const size_t workspace = route->optional_workspace;
      if (workspace == 0 || signature.call.has_written) throw;
      if (Recorder::active) Recorder::active->tape.steps.resize(steps);
      route = resolve(schema, values, signature, workspace / 2);
      if (route->optional_workspace >= workspace || !route->is_plan()) throw;
    }
  }
}

inline void call_handler(const Handler& handler, const c10::FunctionSchema& schema, torch::jit::Stack& stack) {
  const size_t count = schema.arguments().size();
  py::gil_scoped_acquire gil;
  const py::object returned = (*handler)(to_python(torch::jit::last(stack, count), schema.arguments()));
  torch::jit::drop(stack, count);
  if (schema.returns().empty()) return;
  push_from_python(stack, schema.returns().size() == 1 ? py::tuple(py::make_tuple(returned)) : py::tuple(returned),
                   schema.returns());
}

inline void route_call(const c10::OperatorHandle& op, torch::jit::Stack* stack);

// torch.jit.trace stays on only within the ops that it does not record. It relies on PyTorch's own `convolution` to
// lead to one that it does. For any other op it must be off, or Python would see sizes as traced tensors.
inline void route_while_tracing(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  if (op.operator_name() == c10::OperatorName("aten::convolution", "")) {
    return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
  }
  const auto resume = c10::make_scope_exit(torch::jit::tracer::pauseTracing());
  route_call(op, stack);
}

inline void route_call(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  if (C10_UNLIKELY(torch::jit::tracer::isTracing())) return route_while_tracing(op, stack);
  const c10::FunctionSchema& schema = op.schema();
  const auto values = torch::jit::last(*stack, schema.arguments().size());
  const Signature signature(schema, values);
  auto route = routes.find(signature);
  if (C10_UNLIKELY(!route)) routes.add(signature.key, route = resolve(schema, values, signature));

  // PyTorch counts the writes to a lone tensor, and leaves those to a list's items to the kernel.
  if (route->is_plan() || std::holds_alternative<Handler>(route->action)) {
    for (const size_t slot : signature.written_in_lists) {
      signature.call.tensors[slot]->unsafeGetTensorImpl()->bump_version();
    }
  }
  if (route->is_plan()) {
    auto results = replay(std::move(route), schema, values, signature);
    torch::jit::drop(*stack, values.size());
    for (auto& result : results) stack->push_back(std::move(result));
    return;
  }
  const c10::DeviceGuard guard(c10::Device(kOcl, signature.call.device));
  if (const auto* handler = std::get_if<Handler>(&route->action)) return call_handler(*handler, schema, *stack);
  if (const auto* key = std::get_if<c10::DispatchKey>(&route->action)) return op.callBoxedForDispatchKey(*key, *stack);
  for (const auto& [slot, sizes, strides] : std::get<Resizes>(route->action)) {
    at::native::resize_output_check(*signature.call.tensors[slot], sizes);  // warns unless it was empty
    reshape_storage(*signature.call.tensors[slot], sizes, strides);
  }
  route_call(op, stack);
}

}  // namespace ocl
