#include "range/heap.h"

enum {
    STEP_BITS = 4,
    CLOSE_LOOKS = 64
};

/* Sizes are binned like floating-point numbers with a mantissa of STEP_BITS, rounding down. */
SP_INLINE unsigned bin_of(uint64_t size)
{
    uint64_t grains = size >> SP_GRAIN_BITS;
    unsigned shift = sp_high_bit(grains | (1U << STEP_BITS)) - STEP_BITS;
    return (shift << STEP_BITS) + (unsigned)(grains >> shift);
}

SP_INLINE void link_range(sp_heap_t *heap, sp_range_t *range)
{
    unsigned bin = bin_of(sp_range_size(range));
    sp_range_t *head = heap->bins[bin];
    (head ? head : range)->prev = range; /* a store either way beats a mispredicted branch */
    range->prev = NULL;
    sp_range_push(&heap->bins[bin], range);
    heap->used_bins[bin / 64] |= UINT64_C(1) << (bin % 64);
    heap->used_words |= UINT64_C(1) << (bin / 64);
    heap->bytes += sp_range_size(range);
    heap->count++;
    SP_STORE(range->heap, heap);
}

SP_INLINE void unlink_range(sp_heap_t *heap, sp_range_t *range)
{
    unsigned bin = bin_of(sp_range_size(range));
    sp_range_t *prev = range->prev;
    sp_range_t *next = range->next;
    *(prev ? &prev->next : &heap->bins[bin]) = next;
    (next ? next : range)->prev = prev;
    heap->used_bins[bin / 64] &= ~((uint64_t)!heap->bins[bin] << (bin % 64));
    heap->used_words &= ~((uint64_t)!heap->used_bins[bin / 64] << (bin / 64));
    heap->bytes -= sp_range_size(range);
    heap->count--;
    SP_STORE(range->heap, NULL);
    range->uses = NULL;
}

SP_INLINE void set_right(sp_range_t *range, sp_range_t *right)
{
    SP_RELEASE(range->right, right);
    if (right)
        SP_RELEASE(right->left, range);
}

SP_INLINE void absorb_right(sp_heap_t *heap, sp_range_t *range)
{
    sp_range_t *right = sp_range_right(range);
    SP_STORE(range->size, sp_range_size(range) + sp_range_size(right));
    set_right(range, sp_range_right(right));
    sp_stock_put(&heap->stock, right);
}

bool sp_heap_has_chain(const sp_heap_t *heap, const sp_range_t *first)
{
    return sp_heap_has(heap, first) && !sp_range_right(first);
}

sp_range_t *sp_heap_insert(sp_heap_t *heap, sp_range_t *range)
{
    if (sp_heap_has(heap, sp_range_right(range))) {
        unlink_range(heap, sp_range_right(range));
        absorb_right(heap, range);
    }
    sp_range_t *left = SP_ACQUIRE(range->left);
    if (sp_heap_has(heap, left)) {
        unlink_range(heap, left);
        absorb_right(heap, left);
        range = left;
    }
    link_range(heap, range);
    return range;
}

void sp_heap_remove(sp_heap_t *heap, sp_range_t *range)
{
    unlink_range(heap, range);
}

static sp_range_t *first_above(const sp_heap_t *heap, unsigned bin)
{
    unsigned word = bin / 64;
    uint64_t bins = heap->used_bins[word] & (~UINT64_C(1) << (bin % 64));
    if (!bins) {
        uint64_t words = heap->used_words & (~UINT64_C(1) << word);
        if (!words)
            return NULL;
        word = sp_low_bit(words);
        bins = heap->used_bins[word];
    }
    return heap->bins[word * 64 + sp_low_bit(bins)];
}

sp_range_t *sp_heap_find(const sp_heap_t *heap, uint64_t size)
{
    if (size > heap->bytes)
        return NULL;
    /* Programs repeat their sizes, so the size's own bin often starts with an exact fit. */
    unsigned bin = bin_of(size);
    sp_range_t *range = heap->bins[bin];
    if (range && sp_range_size(range) >= size)
        return range;
    sp_range_t *larger = first_above(heap, bin);
    if (larger)
        return larger;
    while (range && sp_range_size(range) < size)
        range = range->next;
    return range;
}

static sp_range_t *closest_in_bin(sp_range_t *range, uint64_t size, sp_range_t *best)
{
    for (int look = 0; range && look < CLOSE_LOOKS; look++, range = range->next)
        if (sp_range_size(range) >= size && sp_range_size(range) < sp_range_size(best))
            best = range;
    return best;
}

sp_range_t *sp_heap_find_closest(const sp_heap_t *heap, uint64_t size)
{
    sp_range_t *found = sp_heap_find(heap, size);
    return found
               ? closest_in_bin(heap->bins[bin_of(size)], size, closest_in_bin(found, size, found))
               : NULL;
}

uint64_t sp_heap_largest(const sp_heap_t *heap)
{
    if (!heap->used_words)
        return 0;
    unsigned word = sp_high_bit(heap->used_words);
    return sp_range_size(heap->bins[word * 64 + sp_high_bit(heap->used_bins[word])]);
}

sp_range_t *sp_heap_from(const sp_heap_t *heap, uint64_t size)
{
    unsigned bin = bin_of(size);
    return heap->bins[bin] ? heap->bins[bin] : first_above(heap, bin);
}

sp_range_t *sp_heap_next(const sp_heap_t *heap, const sp_range_t *range)
{
    return range->next ? range->next : first_above(heap, bin_of(sp_range_size(range)));
}

sp_range_t *sp_heap_carve(sp_heap_t *heap, sp_range_t *range, uint64_t size)
{
    uint64_t excess = sp_range_size(range) - size;
    sp_range_t *rest = excess ? sp_stock_take(&heap->stock) : NULL;
    if (excess && !rest)
        return NULL;
    unlink_range(heap, range);
    if (rest) {
        SP_STORE(range->size, size);
        SP_STORE(rest->start, sp_range_end(range));
        SP_STORE(rest->size, excess);
        set_right(rest, sp_range_right(range));
        set_right(range, rest);
        link_range(heap, rest);
    }
    return range;
}

sp_range_t *sp_heap_carve_after(sp_heap_t *heap, sp_range_t *range, uint64_t gap, uint64_t size)
{
    if (!gap)
        return sp_heap_carve(heap, range, size);
    if (!sp_heap_carve(heap, range, gap))
        return NULL;
    sp_range_t *carved = sp_heap_carve(heap, sp_range_right(range), size);
    sp_heap_insert(heap, range);
    return carved;
}

sp_range_t *sp_heap_carve_aligned(sp_heap_t *heap, sp_range_t *range, uint64_t size,
                                  uint64_t alignment)
{
    return sp_heap_carve_after(heap, range, sp_range_gap(range, alignment), size);
}

static const char *check_range(const sp_heap_t *heap, const sp_range_t *range, unsigned bin)
{
    if (!sp_heap_has(heap, range) || SP_LOAD(range->origin))
        return "a listed range is not free";
    if (!sp_range_size(range) || bin_of(sp_range_size(range)) != bin)
        return "a range is in the wrong bin";
    if (range->next && range->next->prev != range)
        return "a bin's links disagree";
    if (sp_heap_has(heap, sp_range_right(range)))
        return "free neighbours were not merged";
    return NULL;
}

const char *sp_heap_check(const sp_heap_t *heap)
{
    uint64_t bytes = 0;
    size_t count = 0;
    for (unsigned bin = 0; bin < SP_HEAP_BINS; bin++) {
        uint64_t word = heap->used_bins[bin / 64];
        if (!heap->bins[bin] != !(word >> (bin % 64) & 1) ||
            !word != !(heap->used_words >> (bin / 64) & 1))
            return "the bitmap disagrees with the bins";
        for (const sp_range_t *range = heap->bins[bin]; range; range = range->next) {
            const char *fault = check_range(heap, range, bin);
            if (fault)
                return fault;
            bytes += sp_range_size(range);
            count++;
        }
    }
    return bytes == heap->bytes && count == heap->count ? NULL : "the heap's totals are wrong";
}
