#include "store/heaps.h"

#include "base/fork.h"
#include "base/list.h"
#include "base/lock.h"
#include "base/meta.h"
#include "driver/context.h"
#include "store/nvtx.h"

typedef struct heap {
    sp_list_t link;
    uint64_t start;
    unsigned long long buffer_id;
    void *handle;
} heap_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sp_list_t heaps = {&heaps, &heaps};

static void drop(heap_t *heap)
{
    sp_list_remove(&heap->link);
    sp_meta_free(heap);
}

void sp_heaps_end_vanished(void)
{
    sp_lock(&lock, SP_RANK_HEAPS);
    SP_LIST_EACH (link, &heaps) {
        heap_t *heap = SP_LIST_ITEM(link, heap_t, link);
        bool gone = false;
        sp_buffer_ask(heap->start, heap->buffer_id, &gone);
        if (gone) {
            sp_nvtx_remove_heap(heap->handle);
            drop(heap);
        }
    }
    sp_unlock(&lock, SP_RANK_HEAPS);
}

void *sp_heaps_add(uint64_t start, uint64_t size)
{
    void *handle = sp_nvtx_add_heap(start, size);
    heap_t *heap = handle ? sp_meta_alloc(sizeof *heap) : NULL;
    if (heap) {
        *heap = (heap_t){.start = start, .handle = handle};
        sp_buffer_id(start, &heap->buffer_id);
        sp_lock(&lock, SP_RANK_HEAPS);
        sp_list_append(&heaps, &heap->link);
        sp_unlock(&lock, SP_RANK_HEAPS);
    }
    return handle;
}

void sp_heaps_forget(uint64_t start)
{
    sp_lock(&lock, SP_RANK_HEAPS);
    SP_LIST_EACH (link, &heaps) {
        heap_t *heap = SP_LIST_ITEM(link, heap_t, link);
        if (heap->start == start)
            drop(heap);
    }
    sp_unlock(&lock, SP_RANK_HEAPS);
}

static void forget(void)
{
    lock = SP_FRESH_MUTEX;
    sp_list_init(&heaps);
}
SP_IN_FORKED_CHILD(forget)
