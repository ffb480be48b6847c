#ifndef MOEGATE_EMBEDDED_PYTHON_METHODS_H_
#define MOEGATE_EMBEDDED_PYTHON_METHODS_H_

// The functions of the extension module, by subject.

#include <Python.h>

namespace moegate::python {

// Each returns a table that ends with an empty entry.
PyMethodDef* PoolMethods();
PyMethodDef* DenseMethods();

}  // namespace moegate::python

#endif  // MOEGATE_EMBEDDED_PYTHON_METHODS_H_
