/*
 * A live block's label says how far its size was rounded up, and holds its tag and its buffer id.
 *
 *     bits 63..25   the buffer id, or 0 until a caller first asks for it
 *     bits 24..19   the tag (pool/private.h), or 0
 *     bits 18..1    the slack: the range's size less the requested size
 *     bit 0         always 1
 *
 * The label shares a word with the pointer to a free range's heap, which is even. So a thread that
 * asks about a block while another thread frees it can tell that the label is gone.
 */
#ifndef SP_POOL_LEDGER_LABEL_H
#define SP_POOL_LEDGER_LABEL_H

#include "pool/private.h"
#include "range/cache.h"

enum {
    SP_LABEL_TAG_SHIFT = 19,
    SP_LABEL_ID_SHIFT = 25
};

_Static_assert(SP_CACHE_SMALL >> SP_CACHE_STEP_BITS <= 1 << (SP_LABEL_TAG_SHIFT - 1),
               "the largest slack fits below the tag");
_Static_assert(SP_TAGS == 1 << (SP_LABEL_ID_SHIFT - SP_LABEL_TAG_SHIFT), "a tag fits below the id");

SP_INLINE uint64_t sp_label_new(uint64_t slack)
{
    return slack << 1 | 1;
}

static inline bool sp_label_is_valid(uint64_t label)
{
    return label & 1;
}

static inline uint64_t sp_label_slack(uint64_t label)
{
    return label % (1 << SP_LABEL_TAG_SHIFT) >> 1;
}

static inline unsigned sp_label_tag(uint64_t label)
{
    return sp_label_is_valid(label) ? (label >> SP_LABEL_TAG_SHIFT) % SP_TAGS : 0;
}

static inline uint64_t sp_label_with_tag(uint64_t label, unsigned tag)
{
    return label | (uint64_t)tag << SP_LABEL_TAG_SHIFT;
}

static inline uint64_t sp_label_id(uint64_t label)
{
    return label >> SP_LABEL_ID_SHIFT;
}

static inline uint64_t sp_label_with_id(uint64_t label, uint64_t id)
{
    return label | id << SP_LABEL_ID_SHIFT;
}

#endif
