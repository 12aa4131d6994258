/* A hash table from 64-bit keys to small numbers. Zeroed memory is an empty one. */
#ifndef SP_BASE_INDEX_H
#define SP_BASE_INDEX_H

#include "base/compiler.h"

#define SP_INDEX_NONE UINT32_MAX

typedef struct sp_index_entry {
    uint64_t key;
    uint32_t value;
    bool used;
} sp_index_entry_t;

typedef struct sp_index {
    sp_index_entry_t *entries; /* `capacity` of them, in no order */
    size_t capacity, count;
} sp_index_t;

SP_PRIVATE_API uint32_t sp_index_find(const sp_index_t *index, uint64_t key);

/* For a key that it does not have. Fails if memory ran out. */
SP_PRIVATE_API bool sp_index_add(sp_index_t *index, uint64_t key, uint32_t value);

/* A key that it does not have is no fault. */
SP_PRIVATE_API void sp_index_remove(sp_index_t *index, uint64_t key);

SP_PRIVATE_API void sp_index_destroy(sp_index_t *index);

/* Makes room for one more after `count` elements of an array that this alone has grown. */
SP_PRIVATE_API bool sp_array_make_room(void *array, size_t count, size_t element_size);
#define SP_ARRAY_MAKE_ROOM(array, count) sp_array_make_room(&(array), count, sizeof *(array))

#endif
