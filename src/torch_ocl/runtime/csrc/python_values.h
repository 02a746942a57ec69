// An op's arguments and results, between PyTorch's boxed values and Python's.
#pragma once
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/jit/python/pybind_utils.h>
#include <torch/csrc/utils/pybind.h>

namespace ocl {

// Boxed, a dtype, layout or memory format is only an integer.
inline py::object to_python(const c10::IValue& value, const c10::Type& type) {
  if (value.isNone()) return py::none();
  if (value.isTensor() && value.toTensor().defined() && !value.toTensor().is_cpu()) return py::cast(value.toTensor());
  switch (type.kind()) {
    case c10::TypeKind::OptionalType:
      return to_python(value, *type.containedType(0));
    case c10::TypeKind::ScalarTypeType:
      return py::cast(value.toScalarType());
    case c10::TypeKind::LayoutType:
      return py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(torch::getTHPLayout(value.toLayout())));
    case c10::TypeKind::MemoryFormatType:
      return py::cast(value.toMemoryFormat());
    default:
      return torch::jit::toPyObject(value);
  }
}

inline py::list to_python(c10::ArrayRef<c10::IValue> values, const std::vector<c10::Argument>& declared) {
  py::list list;
  for (size_t i = 0; i < values.size(); i++) list.append(to_python(values[i], *declared[i].real_type()));
  return list;
}

inline c10::Scalar scalar_from_python(py::handle number) {
  return torch::jit::toIValue(number, c10::NumberType::get()).toScalar();
}

// A wrapped number reaches Python as a number, and must be wrapped again to keep its place in type promotion.
inline void push_from_python(torch::jit::Stack& stack, const py::sequence& values,
                             const std::vector<c10::Argument>& declared) {
  const torch::jit::ToIValueAllowNumbersAsTensors wrap_numbers(true);
  TORCH_CHECK(values.size() == declared.size(), "Expected ", declared.size(), " values but got ", values.size());
  for (size_t i = 0; i < declared.size(); i++) {
    stack.push_back(torch::jit::toIValue(values[i], declared[i].real_type(), declared[i].N()));
  }
}

// Calls an op through PyTorch's dispatcher, given every argument in its schema's order.
inline py::object call_op(const c10::OperatorHandle& op, const py::sequence& arguments) {
  torch::jit::Stack stack;
  push_from_python(stack, arguments, op.schema().arguments());
  {
    py::gil_scoped_release without_gil;
    op.callBoxed(stack);
  }
  const py::list results = to_python(stack, op.schema().returns());
  if (results.empty()) return py::none();
  return results.size() == 1 ? py::object(results[0]) : py::tuple(results);
}

// The op's present kernel for the device. Unlike torch.library.get_kernel's, it runs without the GIL.
inline py::cpp_function present_kernel(const c10::OperatorHandle& op) {
  constexpr auto key = c10::DispatchKey::PrivateUse1;
  return [op, kernel = op.getComputedKernelForDispatchKey(key)](const py::args& arguments) {
    auto stack = torch::jit::createStackForSchema(op.schema(), arguments, py::kwargs(), std::nullopt);
    {
      py::gil_scoped_release without_gil;
      kernel.callBoxed(op, c10::DispatchKeySet(key), &stack);
    }
    return torch::jit::createPyObjectForStack(std::move(stack));
  };
}

}  // namespace ocl
