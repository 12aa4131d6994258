/* The one table of options behind the variables, the flags, the API and `streampool info`. */
#ifndef SP_BASE_OPTION_H
#define SP_BASE_OPTION_H

#include "base/size.h"

#include <streampool/options.h>

typedef enum sp_option_id {
    SP_OPTION_INITIAL_SIZE,
    SP_OPTION_MAX_SIZE,
    SP_OPTION_OVERFLOW_SIZE,
    SP_OPTION_BACKING,
    SP_OPTION_SLAB_SIZE,
    SP_OPTION_ARENA_SIZE,
    SP_OPTION_PINNED_MAX_SIZE,
    SP_OPTION_CAPTURES,
    SP_OPTION_FREE,
    SP_OPTION_DEFERRED_SIZE,
    SP_OPTION_MALLOC_ASYNC,
    SP_OPTION_IDLE_TIME,
    SP_OPTION_PASSTHROUGH,
    SP_OPTION_RNDV_THRESH,
    SP_OPTION_WINDOW_SIZE,
    SP_OPTION_PEER_TIMEOUT,
    SP_OPTION_SECRET,
    SP_OPTION_UCX_DIR,
    SP_OPTION_STATS,
    SP_OPTION_TRACE,
    SP_OPTION_PROFILE,
    SP_OPTION_STACKS,
    SP_OPTION_LOG,
    SP_OPTION_DRIVER,
    SP_OPTION_COUNT
} sp_option_id_t;

/* In the order of the backing option's choices. */
typedef enum sp_backing_mode {
    SP_BACKING_AUTO,
    SP_BACKING_PAGES,
    SP_BACKING_PLAIN
} sp_backing_mode_t;

/* In the order of the captures option's choices. */
typedef enum sp_captures_mode {
    SP_CAPTURES_DETECT,
    SP_CAPTURES_ANNOUNCED
} sp_captures_mode_t;

/* In the order of the free option's choices. */
typedef enum sp_free_mode {
    SP_FREE_SYNC,
    SP_FREE_DEFERRED,
    SP_FREE_STREAM
} sp_free_mode_t;

/* In the order of the malloc_async option's choices. */
typedef enum sp_malloc_async_mode {
    SP_MALLOC_ASYNC_POOL,
    SP_MALLOC_ASYNC_DRIVER
} sp_malloc_async_mode_t;

/* A threshold's number. */
typedef enum sp_threshold_kind {
    SP_THRESHOLD_UNSET,
    SP_THRESHOLD_AUTO,
    SP_THRESHOLD_SIZE
} sp_threshold_kind_t;

typedef enum sp_option_type {
    SP_TYPE_SIZE,
    SP_TYPE_LIMIT, /* a size above 0, or unlimited */
    SP_TYPE_THRESHOLD,
    SP_TYPE_DURATION,
    SP_TYPE_SWITCH,
    SP_TYPE_CHOICE,
    SP_TYPE_FILE,
    SP_TYPE_SECRET /* never shown, and so without a flag */
} sp_option_type_t;

typedef struct sp_option {
    const char *name;
    const char *variable;
    const char *flag;
    sp_option_type_t type;
    const char *syntax; /* for --help; a choice's words, separated by '|' */
    const char *fallback;
    const char *help;
} sp_option_t;

/* Not options: what `streampool run` tells the processes under it. */
#define SP_RUN_PREFIX "STREAMPOOL_RUN_"
#define SP_RUN_TALLY_VARIABLE SP_RUN_PREFIX "TALLY"
#define SP_RUN_FOLDER_VARIABLE SP_RUN_PREFIX "FOLDER"
#define SP_RUN_START_VARIABLE SP_RUN_PREFIX "START" /* seconds and nanoseconds */
#define SP_RUN_NO_CACHES_VARIABLE SP_RUN_PREFIX "NO_CACHES"

SP_PRIVATE_API const sp_option_t *sp_option_describe(sp_option_id_t id);

/*
 * Reads the STREAMPOOL_* variables, the first time only. One with a bad value is reported and
 * ignored; returns whether there was none.
 */
SP_PRIVATE_API bool sp_options_load(void);

/* Sets an option. An error calls it `typed_name`, which is how the user spelt it. */
SP_PRIVATE_API streampool_status_t sp_option_set(sp_option_id_t id, const char *typed_name,
                                                 const char *text);

/* A size or a limit, in bytes, on a device with `total` bytes. */
SP_PRIVATE_API uint64_t sp_option_bytes(sp_option_id_t id, uint64_t total);

/* A choice's position, or a duration in milliseconds with 0 for never. Takes no lock. */
SP_PRIVATE_API int sp_option_number(sp_option_id_t id);

/* The same numbers, for the fast path. Each is 0 until the options have been loaded. */
extern atomic_int sp_option_numbers[SP_OPTION_COUNT] __attribute__((visibility("hidden")));

static inline bool sp_option_is_on(sp_option_id_t id)
{
    return sp_option_number(id) != 0;
}

SP_PRIVATE_API void sp_option_text(sp_option_id_t id, char text[STREAMPOOL_OPTION_VALUE_MAX]);

#endif
