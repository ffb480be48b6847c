#ifndef MOEGATE_EMBEDDED_PYTHON_GLUE_H_
#define MOEGATE_EMBEDDED_PYTHON_GLUE_H_

// Helpers for the functions of the Python extension module. Only the package's
// own code in python/moegate/native calls those functions.

#include <Python.h>
#include <unistd.h>

#include <memory>
#include <span>
#include <string_view>
#include <typeinfo>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace moegate::python {

// Owns a reference to a Python object, or is null after a Python exception.
struct DropReference {
  void operator()(PyObject* object) const { Py_DecRef(object); }
};
using Object = std::unique_ptr<PyObject, DropReference>;

inline Object None() { return Object(Py_NewRef(Py_None)); }
inline Object Bytes(std::string_view bytes) {
  return Object(PyBytes_FromStringAndSize(
      bytes.data(), static_cast<Py_ssize_t>(bytes.size())));
}

// The status of a function that has already set a Python exception.
inline absl::Status PythonError() { return absl::AbortedError(""); }

// Runs `function` for Python. A failed status becomes the client's exception
// for its code, unless a Python exception has been set.
PyObject* CallForPython(absl::FunctionRef<absl::StatusOr<Object>()> function);

template <absl::StatusOr<Object> (*kFunction)(PyObject* arguments)>
constexpr PyMethodDef Method(const char* name) {
  return {name,
          [](PyObject* /*module*/, PyObject* arguments) {
            return CallForPython([&] { return kFunction(arguments); });
          },
          METH_VARARGS, nullptr};
}

template <typename... Targets>
absl::Status Parse(PyObject* arguments, const char* format,
                   Targets... targets) {
  return PyArg_ParseTuple(arguments, format, targets...) != 0 ? absl::OkStatus()
                                                              : PythonError();
}

// The target of a "y*" or "w*" argument.
struct BufferArgument : Py_buffer {
  BufferArgument() : Py_buffer() {}
  BufferArgument(const BufferArgument&) = delete;
  BufferArgument& operator=(const BufferArgument&) = delete;
  ~BufferArgument() { PyBuffer_Release(this); }

  template <typename T>
  std::span<T> As() const {
    return {static_cast<T*>(buf), len / sizeof(T)};
  }
};

// Lets other Python threads run for as long as it exists.
class Unlocked {
 public:
  Unlocked() : thread_(PyEval_SaveThread()) {}
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { Lock(); }

  // Calls `function` with the GIL.
  bool WithGil(absl::FunctionRef<bool()> function);
  // Runs Python's signal handlers, and returns whether one raised.
  bool Interrupted() {
    return WithGil([] { return PyErr_CheckSignals() != 0; });
  }

 private:
  void Lock();

  PyThreadState* thread_;
};

template <typename Function>
auto WithoutGil(const Function& function) {
  const Unlocked unlocked;
  return function();
}

// A C++ object inside a Python capsule. A forked child has none of the threads
// that these objects rely on, so it neither uses nor destroys them.
template <typename T>
class Handle {
 public:
  static Object Wrap(std::shared_ptr<T> value) {
    return Object(PyCapsule_New(
        new Handle(std::move(value)), typeid(T).name(), [](PyObject* capsule) {
          if (const Handle* handle = In(capsule); handle->owner_ == getpid())
            delete handle;
        }));
  }

  // A converter for an "O&" argument whose target is a std::shared_ptr<T>.
  static int Read(PyObject* capsule, void* target) {
    const Handle* handle = In(capsule);
    if (handle == nullptr) return 0;
    if (handle->owner_ != getpid()) {
      PyErr_SetString(PyExc_RuntimeError,
                      "this process was forked from the one that called "
                      "moegate.up, and a pool does not survive a fork; call "
                      "moegate.up after forking");
      return 0;
    }
    *static_cast<std::shared_ptr<T>*>(target) = handle->value_;
    return 1;
  }

 private:
  explicit Handle(std::shared_ptr<T> value) : value_(std::move(value)) {}
  static const Handle* In(PyObject* capsule) {
    return static_cast<Handle*>(
        PyCapsule_GetPointer(capsule, typeid(T).name()));
  }

  const std::shared_ptr<T> value_;
  const pid_t owner_ = getpid();
};

}  // namespace moegate::python

#endif  // MOEGATE_EMBEDDED_PYTHON_GLUE_H_
