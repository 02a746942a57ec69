// The signature of a compiled call: all that may decide which work its arguments lead to.
#pragma once
#include <c10/core/InferenceMode.h>
#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/python_variable.h>

#include "router.h"

namespace ocl {

struct CallSignature : SignatureKey {
  std::vector<Location> inputs;  // by slot: the first argument in each block
  ska::flat_hash_map<const Block*, Tape::Index> slots;
  c10::DeviceIndex device = -1;
  const char* refusal = nullptr;

  explicit CallSignature(const py::list& arguments) {
    key.resize(256 + 96 * arguments.size());
    inputs.reserve(arguments.size());
    slots.reserve(arguments.size());
    put_settings();
    put(at::globalContext().deterministicFillUninitializedMemory());
    put(c10::GradMode::is_enabled());
    put(c10::InferenceMode::is_enabled());
    put(current_device);
    for (const py::handle argument : arguments) put_argument(argument.ptr());
    device = or_current(device);
    finish();
  }

  static bool is_plain(const at::Tensor& tensor) {
    return tensor.layout() == at::kStrided && !tensor.is_nested() && tensor.has_storage() &&
           !tensor.unsafeGetTensorImpl()->is_python_dispatch() && !tensor._is_zerotensor();
  }

  static bool is_host_scalar(const at::Tensor& tensor) { return tensor.is_cpu() && tensor.dim() == 0; }

  static Location location_of(const at::Tensor& tensor) {
    Location location = Allocator::instance().locate(tensor.storage().data_ptr());
    location.offset += tensor.storage_offset() * tensor.itemsize();
    return location;
  }

 private:
  void put_argument(PyObject* value) {
    if (THPVariable_Check(value)) return put_tensor(THPVariable_Unpack(value));
    put('n');
    put(Py_TYPE(value));
    if (PyFloat_Check(value)) return put(PyFloat_AS_DOUBLE(value));
    int overflow = 0;
    if (PyLong_Check(value)) put(PyLong_AsLongLongAndOverflow(value, &overflow));
    if (overflow || !(PyLong_Check(value) || value == Py_None)) refusal = "an argument is no tensor or 64-bit number";
  }

  void put_tensor(const at::Tensor& tensor) {
    if (!is_plain(tensor) || !(tensor.is_privateuseone() || is_host_scalar(tensor))) {
      refusal = "an argument is no plain tensor on the device";
      return put('?');
    }
    put('t');
    put(tensor.scalar_type());
    put(tensor.key_set().raw_repr());
    put(tensor.requires_grad());
    if (tensor.is_cpu()) return put_range(bytes_of(tensor));
    put(tensor.device().index());
    if (device < 0) device = tensor.device().index();
    put_range(tensor.sizes());
    put_range(tensor.strides());
    const Location location = location_of(tensor);
    if (!location.block) return put(Tape::kNoBuffer);
    const auto [found, is_first] = slots.emplace(location.block, static_cast<Tape::Index>(inputs.size()));
    if (is_first) inputs.push_back(location);
    // A block's arguments may move together, by whole steps of the alignment that planners see.
    put(found->second);
    put(is_first ? location.offset % 16 : location.offset - inputs[found->second].offset);
  }
};

}  // namespace ocl
