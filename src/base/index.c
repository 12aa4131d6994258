#include "base/index.h"

#include <stdlib.h>
#include <string.h>

typedef sp_index_entry_t entry_t;

static size_t home_of(const sp_index_t *index, uint64_t key)
{
    key = (key ^ key >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    return (key ^ key >> 32) & (index->capacity - 1);
}

static size_t after(const sp_index_t *index, size_t position)
{
    return (position + 1) & (index->capacity - 1);
}

/* The key's entry, or the unused one that it would take. */
static entry_t *probe(const sp_index_t *index, uint64_t key)
{
    size_t position = home_of(index, key);
    while (index->entries[position].used && index->entries[position].key != key)
        position = after(index, position);
    return &index->entries[position];
}

uint32_t sp_index_find(const sp_index_t *index, uint64_t key)
{
    const entry_t *entry = index->count ? probe(index, key) : NULL;
    return entry && entry->used ? entry->value : SP_INDEX_NONE;
}

static bool grow(sp_index_t *index)
{
    sp_index_t larger = {.capacity = sp_max(64, 2 * index->capacity), .count = index->count};
    if (!(larger.entries = calloc(larger.capacity, sizeof(entry_t))))
        return false;
    for (size_t i = 0; i < index->capacity; i++)
        if (index->entries[i].used)
            *probe(&larger, index->entries[i].key) = index->entries[i];
    free(index->entries);
    *index = larger;
    return true;
}

bool sp_index_add(sp_index_t *index, uint64_t key, uint32_t value)
{
    if (index->count >= index->capacity / 2 && !grow(index))
        return false;
    *probe(index, key) = (entry_t){key, value, .used = true};
    index->count++;
    return true;
}

/* The entries that follow may have passed over this one, so they are placed again. */
void sp_index_remove(sp_index_t *index, uint64_t key)
{
    entry_t *removed = index->count ? probe(index, key) : NULL;
    if (!removed || !removed->used)
        return;
    removed->used = false;
    index->count--;
    for (size_t position = after(index, (size_t)(removed - index->entries));
         index->entries[position].used; position = after(index, position)) {
        entry_t moved = index->entries[position];
        index->entries[position].used = false;
        *probe(index, moved.key) = moved;
    }
}

void sp_index_destroy(sp_index_t *index)
{
    free(index->entries);
    *index = (sp_index_t){0};
}

bool sp_array_make_room(void *array, size_t count, size_t element_size)
{
    void *elements = NULL;
    if (count & (count - 1))
        return true; /* the capacity is the next power of two */
    memcpy(&elements, array, sizeof elements);
    if (!(elements = reallocarray(elements, sp_max(1, 2 * count), element_size)))
        return false;
    memcpy(array, &elements, sizeof elements);
    return true;
}
