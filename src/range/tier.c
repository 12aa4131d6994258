#include "range/tier.h"

_Atomic unsigned char sp_tier_of_zone[SP_MAP_ZONES];

void sp_tier_mark(uint64_t start, uint64_t size, sp_tier_t tier)
{
    for (uint64_t zone = start / SP_TIER_ZONE; zone < (start + size) / SP_TIER_ZONE; zone++)
        SP_STORE(sp_tier_of_zone[zone % SP_MAP_ZONES], (unsigned char)tier);
}
