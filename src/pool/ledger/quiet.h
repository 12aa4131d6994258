/*
 * Memory that is left with streams which have gone quiet: what their arenas cache, and the freed
 * blocks that wait for their fences. No other thread can name such a stream, so that memory comes
 * back only behind the whole context, as deferred frees do.
 *
 * The clock here is the pool's count of refills, so a stream is quiet only while others need
 * memory. Everything here needs the pool's lock.
 */
#ifndef SP_POOL_LEDGER_QUIET_H
#define SP_POOL_LEDGER_QUIET_H

#include "pool/ledger/types.h"

/*
 * Whether more than a few quiet arenas hold more than the bound between them: 64 MiB, or an eighth
 * of the live bytes. This also notes which arenas have been active since the last call.
 */
bool sp_quiet_is_excessive(sp_pool_t *pool);

/* Moves what the quiet arenas hold, or what every arena holds, to the deferred frees. */
void sp_quiet_defer(sp_pool_t *pool, bool every_arena);

#endif
