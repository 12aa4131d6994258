/* Sizes and durations as people type and read them. */
#ifndef SP_BASE_SIZE_H
#define SP_BASE_SIZE_H

#include "base/compiler.h"

#define SP_SIZE_UNLIMITED UINT64_MAX

/* A number of bytes, or a share of a total that is not known yet. */
typedef struct sp_size {
    uint64_t bytes;
    double percent; /* when above 0, `bytes` is 0 */
} sp_size_t;

/*
 * Reads "2GB", "2 GiB", "1.5g", "1e9", "50%" or "unlimited", in any letter case and locale.
 * Returns NULL, or why the text is not a size.
 */
SP_PRIVATE_API const char *sp_size_parse(const char *text, sp_size_t *size);

uint64_t sp_size_resolve(sp_size_t size, uint64_t total);

/* Reads "3", "2.5s", "500 ms", "1min", or "never" as 0. Returns NULL, or why it cannot. */
SP_PRIVATE_API const char *sp_duration_parse(const char *text, int *milliseconds);

typedef struct sp_size_text {
    char text[24];
} sp_size_text_t;

/* "1.5 GiB", rounded for reading. */
SP_PRIVATE_API sp_size_text_t sp_size_format(uint64_t bytes);

/* The same as an argument for %s. It lasts until the end of the full expression. */
#define SP_SIZE(bytes) (sp_size_format(bytes).text)

#endif
