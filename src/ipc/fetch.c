/* Mapping the chunks that an exporter hands out. */
#include "base/error.h"
#include "ipc/chunks.h"
#include "store/paged.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Seconds to wait for an exporter that does not answer. */
enum {
    PATIENCE = 10
};

typedef struct fetch {
    const sp_ipc_token_t *token;
    int connection;
    CUdevice device;
    sp_run_t addresses; /* reserved after the first answer */
    uint64_t mapped;    /* bytes of those */
    uint64_t offset;
} fetch_t;

static streampool_status_t fail(const fetch_t *fetch, const char *cause)
{
    return SP_FAIL(STREAMPOOL_ERROR_IPC, "cannot import from process %d: %s", fetch->token->pid,
                   cause);
}

static streampool_status_t fail_for_errno(const fetch_t *fetch)
{
    if (errno == ECONNREFUSED || errno == ECONNRESET)
        return fail(fetch, "it has exited, or it is in another container");
    return fail(fetch,
                errno == EAGAIN ? "it does not answer, and may be stopped" : strerror(errno));
}

static bool is_plausible(const fetch_t *fetch, const sp_ipc_answer_t *answer)
{
    uint64_t all = fetch->addresses.size ? fetch->addresses.size : answer->all_size;
    return all < SP_RANGE_LIMIT && answer->chunk_size <= all - fetch->mapped &&
           answer->offset < all && fetch->token->size <= all - answer->offset;
}

static streampool_status_t map_chunk(fetch_t *fetch, const sp_ipc_answer_t *answer, int file)
{
    if (file < 0 || !is_plausible(fetch, answer))
        return fail(fetch, "its answer is damaged");
    streampool_status_t status = STREAMPOOL_SUCCESS;
    if (!fetch->addresses.size &&
        !(status = sp_paged_reserve(answer->all_size, 0, &fetch->addresses.start)))
        fetch->addresses.size = answer->all_size;
    if (!status)
        status = sp_paged_import(file, fetch->addresses.start + fetch->mapped, answer->chunk_size,
                                 fetch->device);
    if (status == STREAMPOOL_ERROR_OUT_OF_MEMORY)
        return sp_driver_status(CUDA_ERROR_OUT_OF_MEMORY, "mapping another process's pages");
    fetch->mapped += status ? 0 : answer->chunk_size;
    fetch->offset = answer->offset;
    return status;
}

static streampool_status_t take_chunk(fetch_t *fetch)
{
    sp_ipc_answer_t answer;
    int file = -1;
    streampool_status_t status = STREAMPOOL_SUCCESS;
    if (!sp_socket_receive(fetch->connection, &answer, sizeof answer, &file)) {
        status = fail_for_errno(fetch);
    } else {
        answer.refusal[sizeof answer.refusal - 1] = '\0';
        status = answer.chunk_size ? map_chunk(fetch, &answer, file) : fail(fetch, answer.refusal);
    }
    if (file >= 0)
        close(file);
    return status;
}

static streampool_status_t take_all(fetch_t *fetch)
{
    struct sockaddr_un address;
    socklen_t length = sp_socket_address(sp_ipc_socket_name(fetch->token), &address);
    sp_socket_limit_waits(fetch->connection, PATIENCE);
    if (TEMP_FAILURE_RETRY(connect(fetch->connection, (struct sockaddr *)&address, length)))
        return fail_for_errno(fetch);
    if (geteuid() != 0 && sp_socket_other_side(fetch->connection).uid != geteuid())
        return fail(fetch, "it is of another user");
    sp_socket_send(fetch->connection, fetch->token, sizeof *fetch->token, -1);
    streampool_status_t status = take_chunk(fetch);
    while (!status && fetch->mapped < fetch->addresses.size)
        status = take_chunk(fetch);
    return status;
}

streampool_status_t sp_ipc_fetch(const sp_ipc_token_t *token, sp_run_t *mapped, uint64_t *start)
{
    fetch_t fetch = {.token = token};
    streampool_status_t status =
        sp_driver_status(sp_cuda.context_device(&fetch.device), "cuCtxGetDevice");
    if (status)
        return status;
    if ((fetch.connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)) < 0)
        return fail_for_errno(&fetch);
    status = take_all(&fetch);
    close(fetch.connection);
    if (!status) {
        *mapped = fetch.addresses;
        *start = fetch.addresses.start + fetch.offset;
        return STREAMPOOL_SUCCESS;
    }
    sp_paged_give_up(fetch.addresses.start, fetch.mapped, fetch.addresses.size);
    return status;
}
