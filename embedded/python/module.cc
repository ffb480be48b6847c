// The entry point of the Python extension module.

#include <Python.h>

#include <array>
#include <string>

#include "absl/base/call_once.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "embedded/python/methods.h"
#include "kernels/cpu/instruction_sets.h"
#include "rpc/transport.h"

namespace moegate::python {
namespace {

int Initialize(PyObject* module) {
  if (const absl::Status limited = LimitInstructionSets(); !limited.ok()) {
    PyErr_SetString(PyExc_ValueError, std::string(limited.message()).c_str());
    return -1;
  }
  // The bundle has its own copies of Abseil and gRPC, so this changes nothing
  // for the rest of the process.
  static absl::once_flag once;
  absl::call_once(once, [] {
    ConfigureProcess();
    absl::InitializeLog();
    absl::SetStderrThreshold(absl::LogSeverityAtLeast::kWarning);
  });
  return PyModule_AddFunctions(module, PoolMethods()) == 0
             ? PyModule_AddFunctions(module, DenseMethods())
             : -1;
}

}  // namespace
}  // namespace moegate::python

// NOLINTNEXTLINE(readability-identifier-naming): Python looks for this name.
PyMODINIT_FUNC PyInit_extension() {
  static std::array<PyModuleDef_Slot, 2> slots = {
      {{Py_mod_exec, reinterpret_cast<void*>(moegate::python::Initialize)}}};
  static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT,
                                   .m_name = "extension",
                                   .m_slots = slots.data()};
  return PyModuleDef_Init(&definition);
}
