/* A thread that lives through a test and takes one step at a time, on its own default stream. */
#ifndef TESTS_SUPPORT_ACTOR_H
#define TESTS_SUPPORT_ACTOR_H

#include "support/device.h"

typedef struct actor actor_t;

/* Its current context is the test's. */
actor_t *actor_start(void);

/* Ends the thread, which does not wait for its stream. */
void actor_exit(actor_t *actor);

/* NULL if the pool is out of memory. */
void *actor_malloc(actor_t *actor, size_t size);

void actor_free(actor_t *actor, void *block);
void actor_record_use(actor_t *actor, void *block);
void actor_fill(actor_t *actor, void *block, size_t size, unsigned char byte);

/* Fills the block after a slow kernel. */
void actor_fill_late(actor_t *actor, void *block, size_t size, unsigned char byte);

#endif
