/* Waiting for default streams. Only `copy` gives a context to a thread that has none. */
#include "native.h"

typedef struct mark {
    PyObject base;
    CUevent event;
} mark_t;

static PyTypeObject *mark_type;

static PyObject *finish(CUresult result, const char *call)
{
    return result ? sp_native_raise(sp_driver_status(result, call)) : Py_NewRef(Py_None);
}

/* Whether this thread can queue work on that default stream, outside any capture. */
static bool has_stream(CUstream stream)
{
    const sp_driver_t *cuda = sp_driver_open();
    CUcontext context = NULL;
    bool capturing = false;
    if (!cuda || cuda->context_get(&context) || !context)
        return false;
    sp_stream_ask_capture(stream, &capturing);
    return !capturing;
}

static bool is_busy(void)
{
    sp_scope_t scope = sp_context_relax();
    CUresult result = sp_driver_open()->stream_query(CU_STREAM_PER_THREAD);
    sp_context_leave(scope);
    return result == CUDA_ERROR_NOT_READY; /* an error is sticky, so the next user will meet it */
}

static CUresult record(CUevent *event, CUstream stream)
{
    CUresult result = sp_driver_open()->event_create(event, CU_EVENT_DISABLE_TIMING);
    return result ? result : sp_driver_open()->event_record(*event, stream);
}

static CUresult await(CUevent event)
{
    sp_scope_t scope = sp_context_relax();
    CUresult result = sp_driver_open()->event_sync(event);
    sp_context_leave(scope);
    return result;
}

/* By an event, which follows the legacy stream even if this one is idle. */
static CUresult drain(CUstream stream)
{
    CUevent event = NULL;
    CUresult result = record(&event, stream);
    if (!result)
        result = await(event);
    if (event)
        sp_driver_open()->event_destroy(event);
    return result;
}

static PyObject *settle(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    if (!has_stream(CU_STREAM_PER_THREAD))
        Py_RETURN_NONE;
    PyThreadState *saved = PyEval_SaveThread();
    CUresult result = drain(CU_STREAM_PER_THREAD);
    PyEval_RestoreThread(saved);
    return finish(result, "the work on this thread's default stream");
}

/* The GIL is kept, so that no other thread of Python's begins a capture after the question. */
static PyObject *join_blocking_streams(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    CUevent event = NULL;
    CUresult result =
        has_stream(CU_STREAM_LEGACY) ? record(&event, CU_STREAM_LEGACY) : CUDA_SUCCESS;
    if (event)
        sp_driver_open()->event_destroy(event);
    return finish(result, "cuEventRecord");
}

CUresult sp_native_copy_and_wait(void *to, const void *from, size_t size, CUstream stream)
{
    sp_scope_t scope = sp_context_relax(); /* a copy of pageable memory waits */
    CUresult result = sp_driver_open()->copy((uintptr_t)to, (uintptr_t)from, size, stream);
    sp_context_leave(scope);
    return result ? result : drain(stream);
}

static PyObject *copy(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    void *to = NULL;
    void *from = NULL;
    size_t size = 0;
    CUstream stream = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&", sp_native_address, &to, sp_native_address, &from,
                          sp_native_size, &size, sp_native_address, &stream))
        return NULL;
    if (!size)
        Py_RETURN_NONE;
    sp_context_t context;
    CUresult result = CUDA_SUCCESS;
    PyThreadState *saved = PyEval_SaveThread();
    streampool_status_t status = sp_context_current(&context);
    if (!status)
        result = sp_native_copy_and_wait(to, from, size, stream);
    PyEval_RestoreThread(saved);
    return status ? sp_native_raise(status) : finish(result, "cuMemcpyAsync");
}

/* ---- Marks ---- */

static PyObject *mark(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    if (!has_stream(CU_STREAM_PER_THREAD) || !is_busy())
        Py_RETURN_NONE;
    mark_t *self = (mark_t *)PyType_GenericAlloc(mark_type, 0);
    if (!self)
        return NULL;
    PyThreadState *saved = PyEval_SaveThread();
    CUresult result = record(&self->event, CU_STREAM_PER_THREAD);
    PyEval_RestoreThread(saved);
    if (!result)
        return &self->base;
    Py_DECREF(&self->base);
    return finish(result, "cuEventRecord");
}

static PyObject *wait_for_mark(PyObject *self, PyObject *Py_UNUSED(none))
{
    PyThreadState *saved = PyEval_SaveThread();
    CUresult result = await(((mark_t *)self)->event);
    PyEval_RestoreThread(saved);
    return finish(result, "cuEventSynchronize");
}

static void destroy_mark(PyObject *self)
{
    if (((mark_t *)self)->event)
        sp_driver_open()->event_destroy(((mark_t *)self)->event);
    sp_native_delete(self);
}

int sp_native_add_streams(PyObject *module)
{
    static PyMethodDef methods[] = {{"wait", wait_for_mark, METH_NOARGS, NULL},
                                    {NULL, NULL, 0, NULL}};
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, destroy_mark}, {Py_tp_methods, methods}, {0, NULL}};
    static PyType_Spec spec = {"streampool._native.Mark", sizeof(mark_t), 0,
                               Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    static PyMethodDef functions[] = {
        {"settle", settle, METH_NOARGS, NULL},
        {"join_blocking_streams", join_blocking_streams, METH_NOARGS, NULL},
        {"mark", mark, METH_NOARGS, NULL},
        {"copy", copy, METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    mark_type = sp_native_add_type(module, &spec);
    return mark_type ? PyModule_AddFunctions(module, functions) : -1;
}
