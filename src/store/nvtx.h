/* The calls of NVTX's memory extension that compute-sanitizer listens to. */
#ifndef SP_STORE_NVTX_H
#define SP_STORE_NVTX_H

#include "base/compiler.h"

/* Without NVTX's header for memory, the functions below do nothing. */
#if __has_include(<nvtx3/nvToolsExtMem.h>)
#define SP_HAVE_NVTX_MEMORY 1
#else
#define SP_HAVE_NVTX_MEMORY 0
#endif

/* Puts a whole allocation out of bounds. Returns the tool's handle, or NULL if no tool listens. */
void *sp_nvtx_add_heap(uint64_t start, uint64_t size);

/* Ends a heap and its regions. */
void sp_nvtx_remove_heap(void *heap);

/* Brings some bytes of a heap within bounds, and puts them out of bounds again. */
void sp_nvtx_add_region(void *heap, uint64_t start, uint64_t size);
void sp_nvtx_remove_region(uint64_t start);

#endif
