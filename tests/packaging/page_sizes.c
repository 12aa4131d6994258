/*
 * The pool starts on a kernel with pages of the given size, and pinned blocks of many sizes, which
 * jemalloc lays out, keep their bytes while others come and go. `scripts/check aarch64` runs this.
 *
 *   page_sizes BYTES
 */
#include <streampool/host.h>
#include <streampool/streampool.h>

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SLOTS = 200,
    STEPS = 5000
};

typedef struct slot {
    unsigned char *pinned;
    void *device;
    size_t size;
} slot_t;

static void require(int holds, const char *what)
{
    if (!holds) {
        printf("FAIL  %s. %s\n", what, streampool_last_error());
        exit(1);
    }
}

static void occupy(slot_t *slot, unsigned char byte)
{
    slot->size = 1 + (size_t)random() % ((size_t)256 << random() % 14); /* up to 2 MiB */
    require(!streampool_malloc(&slot->device, slot->size), "no device block");
    require(!streampool_host_malloc((void **)&slot->pinned, slot->size, 0), "no pinned block");
    require((uintptr_t)slot->pinned % 256 == 0, "a pinned block is not aligned");
    memset(slot->pinned, byte, slot->size);
}

static void vacate(slot_t *slot, unsigned char byte)
{
    require(slot->pinned[0] == byte && memcmp(slot->pinned, slot->pinned + 1, slot->size - 1) == 0,
            "two pinned blocks overlap");
    require(!streampool_host_free_sync(slot->pinned), "a pinned block cannot be freed");
    require(!streampool_free(slot->device), "a device block cannot be freed");
}

int main(int argc, char **argv)
{
    long page = sysconf(_SC_PAGESIZE);
    require(argc == 2 && page == strtol(argv[1], NULL, 10), "the pages are of another size");
    static slot_t slots[SLOTS];
    for (int step = 0; step < STEPS; step++) {
        unsigned char index = (unsigned char)(random() % SLOTS);
        if (slots[index].size)
            vacate(&slots[index], index);
        occupy(&slots[index], index);
    }
    streampool_host_stats_t stats;
    require(!streampool_host_get_stats(&stats, sizeof stats), "no statistics");
    require(stats.pins < SLOTS / 4, "the blocks do not share regions");
    printf("ok    pages of %ld KiB: %d blocks, in %d pinned regions\n", page >> 10, STEPS,
           (int)stats.pins);
    return 0;
}
