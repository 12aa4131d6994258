/*
 * Replaying a log on any allocator. Each logged thread gets a thread, and they take turns in the
 * logged order. For C and C++.
 */
#ifndef SP_CLI_LOG_PLAYER_H
#define SP_CLI_LOG_PLAYER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    PLAYER_MOST_STREAMS = 4096
};

struct CUstream_st;
struct script;
struct step;

/* The threads that call these have the device's primary context. */
typedef struct player_allocator {
    void *(*allocate)(size_t size, struct CUstream_st *stream);
    bool (*release)(void *block, size_t size, struct CUstream_st *stream);
    const char *(*last_error)(void); /* this thread's */
} player_allocator_t;

extern const player_allocator_t player_streampool;

typedef enum player_streams {
    PLAYER_AS_LOGGED,
    PLAYER_PER_THREAD, /* each thread's own default stream, whatever the log says */
    PLAYER_ONE_STREAM  /* and one thread */
} player_streams_t;

typedef struct player_result {
    uint64_t rows, allocations, frees;
    uint32_t threads; /* in the log */
    uint64_t peak_live_bytes;
    int64_t nanoseconds; /* in the allocator: not in reading, nor in passing between threads */
} player_result_t;

typedef struct player player_t;

/* Its threads and streams last until it is destroyed, so that later passes find them warm. */
player_t *player_create(const player_allocator_t *allocator, player_streams_t streams);
void player_destroy(player_t *player);

/* Has each step of the log shown to `watch`, in order, some time after it is made. */
void player_watch(player_t *player,
                  bool (*watch)(void *data, const struct script *script, const struct step *step,
                                void *block),
                  void *data);

/* One pass, which ends by freeing what the log leaves live. On false, it has complained. */
bool player_play(player_t *player, const char *path, player_result_t *result);

#ifdef __cplusplus
}
#endif

#endif
