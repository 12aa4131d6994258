/*
 * The backing option: whether stream-ordered blocks lie on pages, or in plain slabs.
 *
 * Pages strand nothing, but some other libraries cannot work with them. The automatic choice is
 * plain wherever such a library may get one of our blocks.
 */
#ifndef SP_STORE_BACKING_H
#define SP_STORE_BACKING_H

#include "store/paged.h"

/* Why the device's new memory should be plain just now, or NULL for pages. */
SP_PRIVATE_API const char *sp_backing_why_plain(const sp_paging_t *paging);

/* For the peer library, just before it loads UCX, to which it shows no pages. */
SP_PRIVATE_API void sp_backing_claim_ucx(void);

#endif
