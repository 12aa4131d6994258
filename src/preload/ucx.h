/*
 * UCX's own libraries get the real driver. They patch the code of the functions that they look up,
 * and by seeing whole slabs they map each one once, for all the blocks in it.
 */
#ifndef SP_PRELOAD_UCX_H
#define SP_PRELOAD_UCX_H

#include "base/compiler.h"

/* Whether the address is in one of UCX's own libraries. */
bool sp_ucx_owns(const void *code);

/* For use in a hook itself. */
#define SP_CALLED_BY_UCX() sp_ucx_owns(__builtin_return_address(0))

#endif
