/*
 * streampool._rmm: makes one of RMM's Python resources draw on the pool. _rmm.pyi describes it.
 *
 * One binary serves several releases of RMM. RMM names its symbols for the release, so this module
 * links none of them. It relies on the layout of RMM's base class, and on CCCL's resource_ref
 * inside that, whose binary interface has a version of its own. rmm.py lists the releases that
 * agree on both.
 */
#include <Python.h>

#include <cxxabi.h>
#include <optional>
#include <rmm/error.hpp>
#include <streampool/resource.hpp>
#include <typeinfo>

namespace
{

/* ---- Exceptions. RMM's adaptors and cuDF catch them by type, and each release has its own. ----
 */

/* What the linker would have found for `throw Exception(message)`. */
struct exception_class {
    std::type_info *type;
    void (*construct)(void *exception, const char *message);
    void (*destroy)(void *exception);
};

/* Both are set before the first resource is made, and never again. */
exception_class bad_alloc, out_of_memory;

[[noreturn]] void throw_as_loaded_rmm(streampool_status_t status, const char *message)
{
    const auto &kind = streampool::detail::is_out_of_memory(status) ? out_of_memory : bad_alloc;
    void *exception = abi::__cxa_allocate_exception(sizeof(rmm::out_of_memory)); /* the subclass */
    kind.construct(exception, message);
    abi::__cxa_throw(exception, kind.type, kind.destroy);
}

/* A converter for "O&": three addresses to an exception_class. */
int read_exception_class(PyObject *addresses, void *result)
{
    auto *kind = static_cast<exception_class *>(result);
    return PyArg_ParseTuple(addresses, "kkk", &kind->type, &kind->construct, &kind->destroy);
}

PyObject *use_exceptions(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    if (!PyArg_ParseTuple(arguments, "O&O&", read_exception_class, &bad_alloc, read_exception_class,
                          &out_of_memory))
        return nullptr;
    Py_RETURN_NONE;
}

/* ---- Resources ---- */

/* rmm.mr.DeviceMemoryResource, as Cython lays out its declaration in _memory_resource.pxd. */
struct python_resource {
    PyObject base;
    void *methods;
    std::optional<std::optional<cuda::mr::resource_ref<cuda::mr::device_accessible>>> c_ref;
};

PyObject *attach(PyObject *Py_UNUSED(module), PyObject *resource)
{
    static streampool::basic_resource<throw_as_loaded_rmm> pool;
    reinterpret_cast<python_resource *>(resource)->c_ref.emplace(std::in_place, pool);
    Py_RETURN_NONE;
}

} // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): Python picks the name
PyMODINIT_FUNC PyInit__rmm()
{
    static PyMethodDef functions[] = {
        {"attach", attach, METH_O, nullptr},
        {"use_exceptions", use_exceptions, METH_VARARGS, nullptr},
        {},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "streampool._rmm", nullptr, -1,
                                     functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "RESOURCE_SIZE", sizeof(python_resource)) < 0)
        Py_CLEAR(module);
    return module;
}
