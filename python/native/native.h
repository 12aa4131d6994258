/*
 * streampool._native: what ctypes would make too slow, or could not do from a destructor.
 * _native.pyi describes it.
 */
#ifndef SP_NATIVE_H
#define SP_NATIVE_H

#include <Python.h>

#include "driver/graph.h"

#include <streampool/streampool.h>

/* Sizes are rounded up to STREAMPOOL_ALIGNMENT. The GIL guards every field. */
typedef struct sp_account {
    PyObject base;
    size_t used; /* by live blocks, and by allocations that are under way */
    size_t peak;
    size_t limit;
} sp_account_t;

/* Charges nothing, and returns false, if the size would pass the limit. */
bool sp_account_charge(sp_account_t *account, size_t size);
void sp_account_refund(sp_account_t *account, size_t size);

/* allocate(), for a block that is charged to the account. Returns None if it cannot be. */
PyObject *sp_native_allocate_charged(sp_account_t *account, PyObject *const *arguments,
                                     Py_ssize_t count);

int sp_native_add_accounts(PyObject *module);
int sp_native_add_blocks(PyObject *module);
int sp_native_add_downloads(PyObject *module);
int sp_native_add_shortage(PyObject *module);
int sp_native_add_streams(PyObject *module);

/* The bytes that the driver has free on the current device, and in all. Needs no GIL. */
streampool_status_t sp_native_measure(size_t *unused, size_t *total);

/* Copies on the stream, and waits for that. The thread has a context, and need not have the GIL. */
CUresult sp_native_copy_and_wait(void *to, const void *from, size_t size, CUstream stream);

/* For a PyMethodDef. Such a call needs no tuple and no format, which every array would pay for. */
#define SP_FAST_CALL(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL

/* Sets the exception for a call that has just failed on this thread. Returns NULL. */
PyObject *sp_native_raise(streampool_status_t status);

/* Converters for "O&": an integer to a size_t, and to a pointer. */
int sp_native_size(PyObject *number, void *size);
int sp_native_address(PyObject *number, void *pointer);

/* Returns a new reference to the type, which the module gets as well. */
PyTypeObject *sp_native_add_type(PyObject *module, PyType_Spec *spec);

/* The last step of a destructor. */
void sp_native_delete(PyObject *object);

#endif
