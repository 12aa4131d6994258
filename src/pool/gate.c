#include "pool/gate.h"

#include "base/fork.h"

/* Threads that free all the time must not keep a capture from ever beginning. */
#define FRESH_GATE ((pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP)

static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
atomic_size_t sp_gate_captures; /* rises only with the gate locked for writing */

void sp_gate_close(void)
{
    pthread_rwlock_wrlock(&gate);
    sp_gate_captures++;
    pthread_rwlock_unlock(&gate);
}

void sp_gate_open(void)
{
    sp_gate_captures--;
}

bool sp_gate_sees_a_capture(void)
{
    return sp_gate_is_closed();
}

CUresult sp_gate_record(const sp_context_t *context, CUevent event)
{
    if (!sp_cuda.context_record)
        return CUDA_ERROR_NOT_SUPPORTED;
    pthread_rwlock_rdlock(&gate);
    CUresult result =
        sp_gate_captures ? SP_GATE_CLOSED : sp_cuda.context_record(context->handle, event);
    pthread_rwlock_unlock(&gate);
    return result;
}

CUresult sp_gate_wait(const sp_context_t *context, CUevent event)
{
    CUresult result = sp_gate_record(context, event);
    if (result != CUDA_ERROR_NOT_SUPPORTED)
        return result ? result : sp_cuda.event_sync(event);
    pthread_rwlock_rdlock(&gate);
    result = sp_gate_captures ? SP_GATE_CLOSED : sp_cuda.context_sync();
    pthread_rwlock_unlock(&gate);
    return result;
}

static void forget(void)
{
    gate = FRESH_GATE;
    sp_gate_captures = 0;
}
SP_IN_FORKED_CHILD(forget)
