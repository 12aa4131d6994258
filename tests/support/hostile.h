/*
 * Hostile programs: orders of sizes and frees that make a pool strand memory. A test says how they
 * allocate, and how much they may ask for. Every request must then succeed.
 */
#ifndef TESTS_SUPPORT_HOSTILE_H
#define TESTS_SUPPORT_HOSTILE_H

#include "support/device.h"

typedef struct hostile_block {
    CUdeviceptr pooled, bare; /* for the test to use as it likes */
    size_t size;
} hostile_block_t;

typedef struct hostile_host {
    size_t could_have;    /* the device, less what someone else has taken */
    size_t (*room)(void); /* the most that a program may ask for now */
    void (*take)(hostile_block_t *block, bool from_another_allocator);
    void (*drop)(const hostile_block_t *block);
} hostile_host_t;

/* Runs a program, which ends by asking for all the room in one piece. Its blocks stay live. */
void hostile_play(void (*program)(void), const hostile_host_t *host);

void survivors(void);
void checkerboards(void);
void growing_buffers(void);
void generations(void);
void other_allocators(void);

/* Each thread draws from a seed of its own. In the last, each doubling is as likely as any other.
 */
void seed_chance(int number);
size_t below(size_t limit);
size_t between(size_t least, size_t most);

#endif
