/* Accounts, which count and limit the bytes that one framework has on one device. */
#include "native.h"

#include <structmember.h>

static size_t rounded(size_t size)
{
    return sp_align_up(size, STREAMPOOL_ALIGNMENT);
}

bool sp_account_charge(sp_account_t *account, size_t size)
{
    if (account->used + rounded(size) > account->limit)
        return false;
    account->used += rounded(size);
    return true;
}

void sp_account_refund(sp_account_t *account, size_t size)
{
    account->used -= rounded(size);
}

static PyObject *allocate(PyObject *self, PyObject *const *arguments, Py_ssize_t count)
{
    sp_account_t *account = (sp_account_t *)self;
    PyObject *block = sp_native_allocate_charged(account, arguments, count);
    if (block && account->used > account->peak)
        account->peak = account->used;
    return block;
}

int sp_native_add_accounts(PyObject *module)
{
    static PyMemberDef members[] = {
        {"used", T_ULONG, offsetof(sp_account_t, used), READONLY, NULL},
        {"peak", T_ULONG, offsetof(sp_account_t, peak), 0, NULL},
        {"limit", T_ULONG, offsetof(sp_account_t, limit), 0, NULL},
        {NULL, 0, 0, 0, NULL},
    };
    static PyMethodDef methods[] = {{"allocate", SP_FAST_CALL(allocate), NULL},
                                    {NULL, NULL, 0, NULL}};
    static PyType_Slot slots[] = {{Py_tp_members, members}, {Py_tp_methods, methods}, {0, NULL}};
    static PyType_Spec spec = {"streampool._native.Account", sizeof(sp_account_t), 0, 0, slots};
    return sp_native_add_type(module, &spec) ? 0 : -1;
}
