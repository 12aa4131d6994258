/* Starting the library, and winding it up at exit before UCX and CUDA go. */
#ifndef SP_PEER_LIBRARY_H
#define SP_PEER_LIBRARY_H

#include "peer/address.h"

/* Before listening on or connecting to an address. From any thread. */
streampool_status_t sp_library_start(const char *text, bool connects, sp_address_t *address);

#endif
