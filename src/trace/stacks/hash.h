/* A 64-bit hash that stands for a stack or a frame. The hash is quick, and resists no attacker. */
#ifndef SP_TRACE_STACKS_HASH_H
#define SP_TRACE_STACKS_HASH_H

#include "base/compiler.h"

#include <string.h>

/* Mixes two words. The constants are the fractions of pi and of the golden ratio. */
SP_INLINE uint64_t sp_hash_words(uint64_t first, uint64_t second)
{
    __uint128_t product = (__uint128_t)(first ^ UINT64_C(0x243f6a8885a308d3)) *
                          (second ^ UINT64_C(0x9e3779b97f4a7c15));
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* The last sixteen bytes may overlap those before. */
SP_INLINE uint64_t sp_hash_bytes(uint64_t seed, const void *start, size_t size)
{
    const unsigned char *bytes = start;
    uint64_t words[2] = {0};
    uint64_t hash = sp_hash_words(seed, size);
    if (size < sizeof words) {
        uint64_t low = 0;
        uint64_t high = 0;
        for (size_t i = 0; i < size; i++) {
            high = high << 8 | low >> 56;
            low = low << 8 | bytes[i];
        }
        return sp_hash_words(hash ^ high, low);
    }
    for (size_t done = 0; done < size; done += sizeof words) {
        memcpy(words, bytes + sp_min(done, size - sizeof words), sizeof words);
        hash = sp_hash_words(hash ^ words[0], words[1]);
    }
    return hash;
}

#endif
