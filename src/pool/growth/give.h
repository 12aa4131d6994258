/*
 * Giving idle memory back because another process asks, on a thread of our own, while the program
 * goes on. The program may be launching kernels, and may be capturing a graph unannounced.
 *
 * Gently is what the program cannot notice. Idle chunks are unmapped, and more follow as the fences
 * complete. Where the gate allows a fence on the whole context, that brings the arenas' memory too.
 *
 * Firmly is the rest: slabs, and arenas that no fence can reach. Both need cuMemFree, which ruins
 * no capture, but holds up launches until the device has finished its work. That never ends if a
 * kernel waits for one of those launches. Under the preload a lull rules this out. A linked pool
 * sees no launch, so the most it can do is to see its own fences complete first.
 *
 * The asker is a connection, and the work ends early if that hangs up. Call these with no lock
 * held.
 */
#ifndef SP_POOL_GROWTH_GIVE_H
#define SP_POOL_GROWTH_GIVE_H

#include "neighbour/protocol.h"
#include "pool/ledger/types.h"

/* Does what the question asks in the pools of its device, and returns what those then hold. */
sp_holdings_t sp_give(const sp_question_t *question, int asker);

#endif
