/*
 * Options. Include <streampool/streampool.h> instead of this file.
 *
 * Option max_size is also the variable STREAMPOOL_MAX_SIZE and the flag --max-size. The variables
 * are read once, when an option is first needed, and calls override them. Any thread may call
 * these functions at any time; none of them starts CUDA.
 */
#ifndef STREAMPOOL_OPTIONS_H
#define STREAMPOOL_OPTIONS_H

#include <stddef.h>
#include <streampool/status.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A buffer of this size holds any option's value. */
#define STREAMPOOL_OPTION_VALUE_MAX 1024

/* Sets an option from text, such as "2 GiB" or "50%". A NULL value restores the default. */
STREAMPOOL_API streampool_status_t streampool_set_option(const char *name, const char *value);

/* Writes an option's value as text that streampool_set_option() accepts. */
STREAMPOOL_API streampool_status_t streampool_get_option(const char *name, char *value,
                                                         size_t capacity);

/* The name of option number `index`, or NULL past the last one. */
STREAMPOOL_API const char *streampool_option_name(size_t index);

#ifdef __cplusplus
}
#endif

#endif
