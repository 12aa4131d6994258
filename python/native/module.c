#include "native.h"

PyObject *sp_native_raise(streampool_status_t status)
{
    /* Python code may collect garbage, and so make calls that replace the message. */
    PyObject *message = PyBytes_FromString(streampool_last_error());
    PyObject *errors = message ? PyImport_ImportModule("streampool._errors") : NULL;
    PyObject *error =
        errors ? PyObject_CallMethod(errors, "describe", "iO", status, message) : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(errors);
    Py_XDECREF(message);
    return NULL;
}

int sp_native_size(PyObject *number, void *size)
{
    Py_ssize_t value = PyNumber_AsSsize_t(number, NULL); /* too large stays too large */
    if (value < 0 && !PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "a size cannot be negative: %R", number);
    *(size_t *)size = (size_t)value;
    return value >= 0;
}

int sp_native_address(PyObject *number, void *pointer)
{
    return (*(void **)pointer = PyLong_AsVoidPtr(number)) || !PyErr_Occurred();
}

PyTypeObject *sp_native_add_type(PyObject *module, PyType_Spec *spec)
{
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    if (type && PyModule_AddType(module, type) < 0)
        Py_CLEAR(type);
    return type;
}

void sp_native_delete(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF((PyObject *)type);
}

static PyObject *address_of(PyObject *Py_UNUSED(module), PyObject *view)
{
    Py_buffer buffer;
    if (PyObject_GetBuffer(view, &buffer, PyBUF_C_CONTIGUOUS) < 0)
        return NULL;
    PyObject *address = PyLong_FromVoidPtr(buffer.buf);
    PyBuffer_Release(&buffer);
    return address;
}

/* The old class keeps the object's reference to it, if there was one. */
static PyObject *set_class(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *object = NULL;
    PyObject *subclass = NULL;
    if (!PyArg_ParseTuple(arguments, "OO!", &object, &PyType_Type, &subclass))
        return NULL;
    if (!PyType_IsSubtype((PyTypeObject *)subclass, Py_TYPE(object)))
        return PyErr_Format(PyExc_TypeError, "%R is no subclass of %R", subclass, Py_TYPE(object));
    Py_SET_TYPE(object, (PyTypeObject *)Py_NewRef(subclass));
    Py_RETURN_NONE;
}

PyMODINIT_FUNC PyInit__native(void)
{
    static PyMethodDef functions[] = {{"address_of", address_of, METH_O, NULL},
                                      {"set_class", set_class, METH_VARARGS, NULL},
                                      {NULL, NULL, 0, NULL}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "streampool._native", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && (sp_native_add_accounts(module) < 0 || sp_native_add_blocks(module) < 0 ||
                   sp_native_add_downloads(module) < 0 || sp_native_add_shortage(module) < 0 ||
                   sp_native_add_streams(module) < 0))
        Py_CLEAR(module);
    return module;
}
