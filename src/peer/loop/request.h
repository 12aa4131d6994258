/* Requests: how the engine's work and its outcome pass between threads, and into event loops. */
#ifndef SP_PEER_LOOP_REQUEST_H
#define SP_PEER_LOOP_REQUEST_H

#include "base/error.h"
#include "peer/loop/engine.h"

#include <stdio.h>
#include <streampool/peer.h>

/* An error that is kept, to be reported later or on another thread. */
typedef struct sp_fault {
    streampool_status_t status;
    int cuda_error;
    char message[SP_ERROR_LENGTH];
} sp_fault_t;

/* Keeps a failure with this thread's last error, unless there is a fault already. */
static inline void sp_fault_keep(sp_fault_t *fault, streampool_status_t status)
{
    if (!status || fault->status)
        return;
    fault->status = status;
    fault->cuda_error = streampool_last_cuda_error();
    snprintf(fault->message, sizeof fault->message, "%s", streampool_last_error());
}

/* Makes it this thread's last error, if there is one, and returns its status. */
static inline streampool_status_t sp_fault_raise(const sp_fault_t *fault)
{
    if (fault->status)
        sp_error_set(fault->cuda_error, "%s", fault->message);
    return fault->status;
}

/* What differs between kinds of request. Only `start` is required. */
typedef struct sp_request_kind {
    void (*start)(streampool_request_t *request);  /* on the engine */
    void (*cancel)(streampool_request_t *request); /* on the engine, unless the request has ended */
    void (*discard)(streampool_result_t *result);  /* on any thread, if no caller took the result */
    bool outlives_handle;                          /* freeing the request does not cancel it */
} sp_request_kind_t;

struct streampool_request {
    const sp_request_kind_t *kind;
    atomic_size_t references; /* the caller's, the engine's until it ends, and a cancel's */
    atomic_bool cancelled, freed, collected;
    sp_task_t task, cancel; /* the first runs `start`, and may then be used until the end */

    /* The engine's until `ended` publishes them. */
    streampool_result_t result;
    sp_fault_t fault;

    /* Written under sp_engine_lock. */
    atomic_bool ended;
    pthread_cond_t has_ended;
    streampool_queue_t *queue;
    sp_list_t in_queue;
    void *queue_data;

    /* For the engine, while it waits for something. */
    sp_list_t link;
    void *subject;
};

static inline streampool_request_t *sp_request_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, streampool_request_t, link);
}

/* `size` is that of a struct that starts with the request. Until it is posted, free() undoes it. */
streampool_status_t sp_request_create(const sp_request_kind_t *kind, size_t size,
                                      streampool_request_t **request);

/* Hands it to the engine, and its handle to the caller, or frees the handle if that is NULL. */
void sp_request_post(streampool_request_t *request, streampool_request_t **handle);

/* Posts it, waits, and frees it. */
streampool_status_t sp_request_perform(streampool_request_t *request, int timeout);

/* On the engine, once. A failure is described by the thread's last error. */
void sp_request_end(streampool_request_t *request, streampool_status_t status);

#endif
