/* The out-of-memory handler, and what a handler may want to know of the device. */
#include "native.h"

#include "base/option.h"
#include "pool/private.h"

/* A reference, or NULL. The GIL guards it. */
static PyObject *handler;

/* An allocation that the handler itself makes fails without another call. */
static _Thread_local bool in_handler;

static bool call_handler(size_t size)
{
    if (!handler)
        return false;
    PyObject *callable = Py_NewRef(handler); /* which may replace itself */
    PyObject *answer = PyObject_CallFunction(callable, "K", (unsigned long long)size);
    int retry = answer ? PyObject_IsTrue(answer) : -1;
    if (retry < 0 && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
        PyErr_Clear();
        PyErr_SetInterrupt(); /* so that Ctrl-C is raised again, once the allocation has failed */
    } else if (retry < 0) {
        PyErr_WriteUnraisable(callable);
    }
    Py_XDECREF(answer);
    Py_DECREF(callable);
    return retry > 0;
}

/* The thread may be any, with or without the GIL, and an exception may be on its way up. */
static int on_shortage(size_t size, void *Py_UNUSED(data))
{
    if (in_handler || !Py_IsInitialized())
        return 0;
    /* A call that still has the GIL must not give it up from within one of the handler's calls. */
    sp_context_before_slow_call(NULL, NULL);
    in_handler = true;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *type = NULL;
    PyObject *value = NULL;
    PyObject *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    bool retry = call_handler(size);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(gil);
    in_handler = false;
    return retry;
}

static PyObject *set_oom_handler(PyObject *Py_UNUSED(module), PyObject *callable)
{
    PyObject *previous = handler;
    handler = callable == Py_None ? NULL : Py_NewRef(callable);
    if (handler || previous) /* or else the pool's handler is not ours to remove */
        streampool_set_oom_handler(handler ? on_shortage : NULL, NULL);
    Py_XDECREF(previous);
    Py_RETURN_NONE;
}

streampool_status_t sp_native_measure(size_t *unused, size_t *total)
{
    sp_context_t context;
    streampool_status_t status = sp_context_current(&context);
    if (status)
        return status;
    sp_scope_t scope = sp_context_relax(); /* another thread may be capturing a graph */
    CUresult result = sp_driver_open()->memory_info(unused, total);
    sp_context_leave(scope);
    return sp_driver_status(result, "cuMemGetInfo");
}

static PyObject *device_memory(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    size_t unused = 0;
    size_t total = 0;
    PyThreadState *saved = PyEval_SaveThread();
    streampool_status_t status = sp_native_measure(&unused, &total);
    PyEval_RestoreThread(saved);
    unsigned long long most = sp_min(sp_option_bytes(SP_OPTION_MAX_SIZE, total), total);
    return status ? sp_native_raise(status) : Py_BuildValue("KK", (unsigned long long)unused, most);
}

static PyObject *device_slot(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    static const CUdevice_attribute parts[] = {CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID,
                                               CU_DEVICE_ATTRIBUTE_PCI_BUS_ID,
                                               CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID};
    int slot[3] = {0};
    sp_context_t context;
    streampool_status_t status = sp_context_current(&context);
    if (status)
        return sp_native_raise(status);
    CUdevice device = 0;
    CUresult result = sp_driver_open()->context_device(&device);
    for (int part = 0; part < 3 && !result; part++)
        result = sp_driver_open()->device_attribute(&slot[part], parts[part], device);
    return result ? sp_native_raise(sp_driver_status(result, "cuDeviceGetAttribute"))
                  : Py_BuildValue("iii", slot[0], slot[1], slot[2]);
}

int sp_native_add_shortage(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"set_oom_handler", set_oom_handler, METH_O, NULL},
        {"device_memory", device_memory, METH_NOARGS, NULL},
        {"device_slot", device_slot, METH_NOARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
