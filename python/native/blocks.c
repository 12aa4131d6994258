/* Blocks that are freed with their Python objects, on whichever thread those die. */
#include "native.h"

#include "host/excess.h"
#include "host/host.h"
#include "pool/private.h"

#include <structmember.h>

typedef struct block {
    PyObject base;
    uintptr_t address;
    Py_ssize_t size;
    bool pinned;
    bool for_any_stream;
    CUstream stream;
    PyObject *keeper;      /* keeps an explicit stream alive; or NULL */
    uint64_t thread;       /* that allocated a pinned block, as sp_host_thread() gives it */
    sp_excess_t *excess;   /* for a pinned block that the pool had no room for; or NULL */
    sp_account_t *account; /* a reference to the account that the block is charged to; or NULL */
} block_t;

static PyTypeObject *block_type;

/*
 * Of blocks that died in host callbacks, which cannot destroy a stream. An allocation drops them.
 */
static PyObject *late_keepers;

/* Returns the handle of the framework's current stream. NULL until a framework has set it. */
static PyObject *current_stream;

/* ---- The GIL. Giving it up can cost milliseconds, so it is kept unless the call turns slow. ----
 */

static void release_gil(void *saved)
{
    *(PyThreadState **)saved = PyEval_SaveThread();
}

static void begin_call(const block_t *block, PyThreadState **saved)
{
    *saved = NULL;
    if (block->pinned)
        release_gil(saved);
    else
        sp_context_before_slow_call(release_gil, saved);
}

static void end_call(PyThreadState *saved)
{
    sp_context_before_slow_call(NULL, NULL);
    if (saved)
        PyEval_RestoreThread(saved);
}

/* ---- Freeing ---- */

static unsigned long long current_context_id(void)
{
    unsigned long long id = 0;
    return sp_driver_open()->context_id(NULL, &id) ? 0 : id;
}

/*
 * A program may use a block on the current stream and drop it, which the framework's own cache
 * survives. Returns that stream if it is not the block's. An exception may be on its way up.
 */
static CUstream find_other_user(const block_t *block)
{
    PyObject *type = NULL;
    PyObject *value = NULL;
    PyObject *traceback = NULL;
    CUstream stream = block->stream;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *handle = PyObject_CallNoArgs(current_stream);
    bool found = handle && sp_native_address(handle, &stream);
    Py_XDECREF(handle);
    PyErr_Restore(type, value, traceback);
    return found && stream != block->stream ? sp_or_legacy(stream) : NULL;
}

static streampool_status_t free_device(const block_t *block, bool names_stream, CUstream other_user)
{
    void *ptr = sp_as_pointer(block->address);
    if (other_user)
        streampool_record_use(ptr, other_user); /* which refuses a stream of another device */
    if (names_stream)
        return streampool_free_async(ptr, block->stream);
    sp_hold_until_next_allocation(ptr);
    /* A thread with no context, such as a scheduler's, has queued nothing. */
    bool detached =
        sp_stream_is_explicit(block->stream) || (!block->for_any_stream && !current_context_id());
    return detached ? streampool_free_detached(ptr) : streampool_drop(ptr);
}

static streampool_status_t free_pinned(const block_t *block, bool names_stream)
{
    if (block->excess)
        return sp_excess_unpin(block->excess);
    void *ptr = sp_as_pointer(block->address);
    if (names_stream && !streampool_host_free_async(ptr, block->stream))
        return STREAMPOOL_SUCCESS;
    return sp_host_free_detached(ptr, sp_or_legacy(block->stream), block->thread);
}

/* An exception may be on its way up meanwhile. */
static void report(streampool_status_t status)
{
    PyObject *type = NULL;
    PyObject *value = NULL;
    PyObject *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    sp_native_raise(status);
    PyErr_WriteUnraisable((PyObject *)block_type);
    PyErr_Restore(type, value, traceback);
}

/* If the list cannot grow, the keeper stays for ever. */
static void drop_keeper_later(PyObject *keeper)
{
    if (PyList_Append(late_keepers, keeper) < 0)
        PyErr_WriteUnraisable((PyObject *)block_type);
    else
        Py_DECREF(keeper);
}

static void destroy(PyObject *self)
{
    block_t *block = (block_t *)self;
    bool in_callback = block->keeper && sp_in_host_callback();
    bool names_stream = block->keeper && !in_callback;
    CUstream other_user =
        names_stream && !block->pinned && current_stream ? find_other_user(block) : NULL;
    streampool_status_t status = STREAMPOOL_SUCCESS;
    PyThreadState *saved;
    begin_call(block, &saved);
    if (block->address)
        status = block->pinned ? free_pinned(block, names_stream)
                               : free_device(block, names_stream, other_user);
    end_call(saved);
    /* After a device reset or a fork, the memory has gone already. */
    if (status && status != STREAMPOOL_ERROR_FOREIGN_POINTER)
        report(status);
    if (block->account) {
        sp_account_refund(block->account, (size_t)block->size);
        Py_DECREF(&block->account->base);
    }
    if (in_callback)
        drop_keeper_later(block->keeper);
    else
        Py_XDECREF(block->keeper);
    sp_native_delete(self);
}

/* ---- Allocating ---- */

/* From the arguments (size, stream, keeper), of which the last two may be left out. */
static block_t *create(PyObject *const *arguments, Py_ssize_t count, bool pinned)
{
    size_t size = 0;
    CUstream stream = NULL;
    if (count < 1 || count > 3)
        return (block_t *)PyErr_Format(PyExc_TypeError, "expected 1 to 3 arguments, not %zd",
                                       count);
    if (!sp_native_size(arguments[0], &size) ||
        (count > 1 && !sp_native_address(arguments[1], &stream)))
        return NULL;
    PyObject *keeper = count > 2 ? arguments[2] : Py_None;
    if (PyList_Size(late_keepers) && PyList_SetSlice(late_keepers, 0, PY_SSIZE_T_MAX, NULL) < 0)
        return NULL;
    block_t *block = (block_t *)PyType_GenericAlloc(block_type, 0);
    if (block) {
        block->size = (Py_ssize_t)size;
        block->pinned = pinned;
        block->stream = stream;
        block->keeper = keeper == Py_None ? NULL : Py_NewRef(keeper);
    }
    return block;
}

static PyObject *fill(block_t *block, streampool_status_t (*allocate)(void **, block_t *))
{
    if (!block)
        return NULL;
    void *ptr = NULL;
    PyThreadState *saved;
    begin_call(block, &saved);
    streampool_status_t status = allocate(&ptr, block);
    end_call(saved);
    block->address = (uintptr_t)ptr;
    if (!status)
        return &block->base;
    sp_native_raise(status);
    Py_DECREF(&block->base);
    return NULL;
}

static streampool_status_t on_stream(void **ptr, block_t *block)
{
    return streampool_malloc_async(ptr, (size_t)block->size, block->stream);
}

static streampool_status_t for_any_stream(void **ptr, block_t *block)
{
    block->for_any_stream = true;
    return streampool_malloc_sync(ptr, (size_t)block->size);
}

static streampool_status_t on_host(void **ptr, block_t *block)
{
    size_t size = (size_t)block->size;
    block->thread = sp_host_thread();
    streampool_status_t status = streampool_host_malloc(ptr, size, CU_MEMHOSTALLOC_PORTABLE);
    return status == STREAMPOOL_ERROR_OUT_OF_MEMORY
               ? sp_excess_pin(ptr, size, CU_MEMHOSTALLOC_PORTABLE, &block->excess)
               : status;
}

static PyObject *allocate(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count)
{
    return fill(create(arguments, count, false), on_stream);
}

PyObject *sp_native_allocate_charged(sp_account_t *account, PyObject *const *arguments,
                                     Py_ssize_t count)
{
    block_t *block = create(arguments, count, false);
    if (!block)
        return NULL;
    if (!sp_account_charge(account, (size_t)block->size)) {
        Py_DECREF(&block->base);
        Py_RETURN_NONE;
    }
    block->account = (sp_account_t *)Py_NewRef(&account->base);
    return fill(block, on_stream);
}

static PyObject *allocate_for_any_stream(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                         Py_ssize_t count)
{
    return fill(create(arguments, count, false), for_any_stream);
}

static PyObject *allocate_pinned(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                 Py_ssize_t count)
{
    return fill(create(arguments, count, true), on_host);
}

static PyObject *memory_info(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    size_t unused = 0;
    size_t total = 0;
    PyThreadState *saved = PyEval_SaveThread();
    streampool_status_t status = sp_native_measure(&unused, &total);
    unsigned long long available = status ? 0 : sp_reclaim_obtainable(unused);
    PyEval_RestoreThread(saved);
    return status ? sp_native_raise(status)
                  : Py_BuildValue("KK", available, (unsigned long long)total);
}

static PyObject *is_on_pages(PyObject *Py_UNUSED(module), PyObject *argument)
{
    void *ptr = NULL;
    sp_slab_name_t slab;
    if (!sp_native_address(argument, &ptr))
        return NULL;
    return PyBool_FromLong(!sp_block_find_slab(ptr, &slab) && slab.is_chunk);
}

static PyObject *expect_captures(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    sp_gate_expect_unannounced();
    Py_RETURN_NONE;
}

static PyObject *expect_side_streams(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    sp_hold_expect_side_streams();
    Py_RETURN_NONE;
}

static PyObject *follow_current_stream(PyObject *Py_UNUSED(module), PyObject *function)
{
    Py_XDECREF(current_stream);
    current_stream = Py_NewRef(function);
    Py_RETURN_NONE;
}

int sp_native_add_blocks(PyObject *module)
{
    static PyMemberDef members[] = {
        {"ptr", T_ULONG, offsetof(block_t, address), READONLY, NULL},
        {"size", T_PYSSIZET, offsetof(block_t, size), READONLY, NULL},
        {NULL, 0, 0, 0, NULL},
    };
    static PyType_Slot slots[] = {{Py_tp_dealloc, destroy}, {Py_tp_members, members}, {0, NULL}};
    static PyType_Spec spec = {"streampool._native.Block", sizeof(block_t), 0,
                               Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    static PyMethodDef functions[] = {
        {"allocate", SP_FAST_CALL(allocate), NULL},
        {"allocate_for_any_stream", SP_FAST_CALL(allocate_for_any_stream), NULL},
        {"allocate_pinned", SP_FAST_CALL(allocate_pinned), NULL},
        {"expect_captures", expect_captures, METH_NOARGS, NULL},
        {"expect_side_streams", expect_side_streams, METH_NOARGS, NULL},
        {"follow_current_stream", follow_current_stream, METH_O, NULL},
        {"is_on_pages", is_on_pages, METH_O, NULL},
        {"memory_info", memory_info, METH_NOARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    late_keepers = PyList_New(0);
    block_type = late_keepers ? sp_native_add_type(module, &spec) : NULL;
    return block_type ? PyModule_AddFunctions(module, functions) : -1;
}
