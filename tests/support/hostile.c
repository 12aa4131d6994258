#include "support/hostile.h"

#include <math.h>
#include <stdlib.h>

static const hostile_host_t *host;
static hostile_block_t blocks[12000];
static size_t count;
static _Thread_local unsigned short seed[3];

static bool take_from(bool another_allocator, size_t size)
{
    if (!size || size > host->room() || count == SP_COUNT(blocks))
        return false;
    blocks[count] = (hostile_block_t){.size = size};
    host->take(&blocks[count++], another_allocator);
    return true;
}

static bool take(size_t size)
{
    return take_from(false, size);
}

/* The last block takes the freed block's place. */
static void drop(size_t index)
{
    host->drop(&blocks[index]);
    blocks[index] = blocks[--count];
}

/* The hardest request: all the room in one piece, from the pool and from another allocator. */
static void ask_for_everything(void)
{
    if (take(host->room()))
        drop(count - 1);
    if (take_from(true, host->room()))
        drop(count - 1);
}

void hostile_play(void (*program)(void), const hostile_host_t *new_host)
{
    host = new_host;
    count = 0;
    program();
    ask_for_everything();
}

/* ---- Chance ---- */

void seed_chance(int number)
{
    memset(seed, number, sizeof seed);
}

size_t below(size_t limit)
{
    return (size_t)(erand48(seed) * (double)limit);
}

size_t between(size_t least, size_t most)
{
    return (size_t)((double)least * pow((double)most / (double)least, erand48(seed)));
}

/* ---- The programs ---- */

void survivors(void)
{
    for (int round = 0; round < 60; round++) {
        if (take(between(MIB, host->could_have / 2)))
            drop(count - 1);
        for (size_t left = 1 + below(4); left > 0; left--)
            take(between(1, host->could_have / 200));
    }
}

void checkerboards(void)
{
    for (int round = 0; round < 3; round++) {
        size_t first = count;
        size_t size = between(host->could_have / 8000, host->could_have / 20);
        while (take(size))
            continue;
        size_t stride = 2 + below(8);
        for (size_t i = count; i-- > first;)
            if (i % stride)
                drop(i);
        ask_for_everything();
    }
}

void growing_buffers(void)
{
    size_t size = between(KIB, MIB);
    for (take(size); take(size += size / 10 + 1);) {
        drop(count - 2);
        size_t buffer = count - 1;
        if (take(between(1, size / 50 + 1))) {
            hostile_block_t kept = blocks[count - 1];
            blocks[count - 1] = blocks[buffer];
            blocks[buffer] = kept;
        }
    }
}

void generations(void)
{
    for (size_t size = between(host->could_have / 8000, host->could_have / 2000);
         size < host->could_have; size *= 3) {
        size_t first = count;
        while (take(between(size, 2 * size)))
            continue;
        for (size_t i = count; i-- > first;)
            if (below(10))
                drop(i);
    }
}

void other_allocators(void)
{
    for (int step = 0; step < 1500; step++) {
        size_t size = between(KIB, host->could_have / 6);
        while (size > host->room())
            drop(below(count));
        take_from(!below(4), size);
    }
}
