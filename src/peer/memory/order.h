/*
 * An order for the new block of a receive. An allocation can wait for the device and for transfers,
 * neither of which the engine may do. So any but the simplest is made on a second thread.
 */
#ifndef SP_PEER_MEMORY_ORDER_H
#define SP_PEER_MEMORY_ORDER_H

#include "pool/private.h"

typedef struct sp_order sp_order_t;

/* On the caller's thread, which names the block's stream. Release the order even if this fails. */
streampool_status_t sp_order_open(CUstream stream, sp_order_t **order);

/* ---- On the engine. ---- */

void sp_order_place(sp_order_t *order, size_t size);

/* STREAMPOOL_ERROR_NOT_READY, and then the block or why there is none. */
streampool_status_t sp_order_poll(sp_order_t *order, void **block);

/* Releasing frees the block, unless that has been given away. An order of NULL is ignored. */
void sp_order_give_block_away(sp_order_t *order);
void sp_order_release(sp_order_t *order);

#endif
