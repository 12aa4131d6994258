/* Copies of device memory on the host, which are complete before anyone sees them. */
#include "native.h"

#include "host/host.h"

typedef struct download {
    PyObject base;
    void *bytes;
    size_t size;
    bool pinned; /* a block of the pinned pool; otherwise malloc's */
} download_t;

static PyTypeObject *download_type;

static int get_buffer(PyObject *self, Py_buffer *view, int flags)
{
    download_t *download = (download_t *)self;
    return PyBuffer_FillInfo(view, self, download->bytes, (Py_ssize_t)download->size, 0, flags);
}

/* Whoever copies from a download waits for that, so no queued work can be using the bytes. */
static void destroy(PyObject *self)
{
    download_t *download = (download_t *)self;
    if (download->pinned)
        sp_host_free_unused(download->bytes);
    else
        free(download->bytes);
    sp_native_delete(self);
}

/* Without the GIL. Leaves `bytes` NULL if the host has no room. */
static CUresult fill(download_t *download, void *source)
{
    size_t size = download->size;
    download->pinned = size && sp_host_can_spare(size) &&
                       !streampool_host_malloc(&download->bytes, size, CU_MEMHOSTALLOC_PORTABLE);
    if (!download->pinned)
        download->bytes = malloc(sp_max(size, 1));
    return download->bytes && size
               ? sp_native_copy_and_wait(download->bytes, source, size, CU_STREAM_PER_THREAD)
               : CUDA_SUCCESS;
}

static PyObject *download(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    void *source = NULL;
    size_t size = 0;
    if (!PyArg_ParseTuple(arguments, "O&O&", sp_native_address, &source, sp_native_size, &size))
        return NULL;
    download_t *self = (download_t *)PyType_GenericAlloc(download_type, 0);
    if (!self)
        return NULL;
    self->size = size;
    sp_context_t context;
    bool capturing = false;
    PyThreadState *saved = PyEval_SaveThread();
    streampool_status_t status = sp_context_current(&context);
    if (!status)
        sp_stream_ask_capture(CU_STREAM_PER_THREAD, &capturing);
    if (capturing)
        status = STREAMPOOL_ERROR_CAPTURE;
    if (!status)
        status = sp_driver_status(fill(self, source), "cuMemcpyAsync");
    PyEval_RestoreThread(saved);
    if (!status && self->bytes)
        return &self->base;
    if (capturing)
        PyErr_SetString(PyExc_BlockingIOError, "this thread's default stream is capturing a graph");
    else if (status)
        sp_native_raise(status);
    else
        PyErr_NoMemory();
    Py_DECREF(&self->base);
    return NULL;
}

int sp_native_add_downloads(PyObject *module)
{
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, destroy}, {Py_bf_getbuffer, get_buffer}, {0, NULL}};
    static PyType_Spec spec = {"streampool._native.Download", sizeof(download_t), 0,
                               Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    static PyMethodDef functions[] = {{"download", download, METH_VARARGS, NULL},
                                      {NULL, NULL, 0, NULL}};
    download_type = sp_native_add_type(module, &spec);
    return download_type ? PyModule_AddFunctions(module, functions) : -1;
}
