/* Copies into and out of a buffer, on the engine. */
#ifndef SP_PEER_MEMORY_COPY_H
#define SP_PEER_MEMORY_COPY_H

#include "peer/memory/buffer.h"

/*
 * Each copies on a stream of our own, and waits for the copy. With `done`, a read from a device
 * instead records *done behind the copy, and first makes that event if it is NULL.
 */
streampool_status_t sp_buffer_read(sp_buffer_t *buffer, sp_part_t part, void *to, CUevent *done);
streampool_status_t sp_buffer_write(sp_buffer_t *buffer, sp_part_t part, const void *from);

#endif
