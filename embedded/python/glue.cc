#include "embedded/python/glue.h"

#include <exception>
#include <new>

#include "absl/cleanup/cleanup.h"

namespace moegate::python {
namespace {

void Raise(const absl::Status& status) {
  const Object errors(PyImport_ImportModule("moegate.client.errors"));
  if (errors == nullptr) return;
  const std::string_view text = status.message();
  const Object error(PyObject_CallMethod(
      errors.get(), "error_for_number", "iN", status.raw_code(),
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()),
                           "replace")));
  if (error != nullptr)
    PyErr_SetObject(Object(PyObject_Type(error.get())).get(), error.get());
}

}  // namespace

PyObject* CallForPython(absl::FunctionRef<absl::StatusOr<Object>()> function) {
  try {
    absl::StatusOr<Object> result = function();
    if (PyErr_Occurred() != nullptr) return nullptr;
    if (result.ok()) return result->release();
    Raise(result.status());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

bool Unlocked::WithGil(absl::FunctionRef<bool()> function) {
  Lock();
  const absl::Cleanup unlock = [this] { thread_ = PyEval_SaveThread(); };
  return function();
}

void Unlocked::Lock() {
  // Before 3.14, a Python that is exiting ends a daemon thread by unwinding its
  // stack, which would abort the process in a destructor. The thread sleeps
  // instead, as it does in later versions.
  absl::Cleanup sleep = [] {
    while (true) pause();
  };
  PyEval_RestoreThread(thread_);
  std::move(sleep).Cancel();
}

}  // namespace moegate::python
