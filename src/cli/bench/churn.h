/*
 * The churn benchmark, for any allocator. Each thread keeps a number of blocks, and replaces a
 * random one with a block of a new size, log-uniform and drawn beforehand. For C and C++.
 */
#ifndef SP_CLI_BENCH_CHURN_H
#define SP_CLI_BENCH_CHURN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct churn_config {
    unsigned threads;
    unsigned live; /* blocks for each thread */
    uint32_t smallest, largest;
    double remote;  /* the share of frees that the next thread makes */
    double seconds; /* of each repeat, and of the warm-up at least */
    unsigned repeats;
} churn_config_t;

enum {
    CHURN_MOST_REPEATS = 99
};

/* `lane` is whatever attach() made for the calling thread: its stream, for instance. */
typedef struct churn_allocator {
    bool (*attach)(void *shared, void **lane);
    void (*detach)(void *lane);
    void *(*allocate)(void *lane, size_t size);
    bool (*release)(void *lane, void *block, size_t size);
    const char *(*last_error)(void); /* this thread's */
    void *shared;
} churn_allocator_t;

typedef struct churn_result {
    /* For a free and an allocation, as a thread sees it: all threads' time over all their pairs. */
    double median_ns, fastest_ns, slowest_ns;
    uint64_t live_bytes;      /* requested, on average, by all threads together */
    uint64_t peak_live_bytes; /* the same at its highest, were the threads to keep in step */
    char error[512];
} churn_result_t;

/* On false, `result` holds only the error. */
bool churn_run(const churn_config_t *config, const churn_allocator_t *allocator,
               churn_result_t *result);

typedef enum churn_stream {
    CHURN_PER_THREAD,
    CHURN_RAW,
    CHURN_BOUND,
    CHURN_LEGACY
} churn_stream_t;

/* Runs it on streampool's public API, from an empty pool, and finds the peak reserved bytes. */
bool churn_run_streampool(const churn_config_t *config, churn_stream_t stream,
                          churn_result_t *result, uint64_t *reserved_bytes);

#ifdef __cplusplus
}
#endif

#endif
