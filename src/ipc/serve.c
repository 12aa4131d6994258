/* Handing out the chunks of exported blocks. */
#include "base/error.h"
#include "base/fork.h"
#include "ipc/chunks.h"
#include "neighbour/listener.h"
#include "store/paged.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

static _Atomic uint64_t secret; /* in each of this process's tokens; 0 before the first */

static streampool_status_t send_chunks(int connection, const sp_ipc_token_t *token)
{
    sp_slab_name_t chunk;
    sp_slab_name_t last;
    streampool_status_t status = sp_block_find_slab(sp_as_pointer(token->offset), &chunk);
    if (status ||
        (status = sp_block_find_slab(sp_as_pointer(token->offset + token->size - 1), &last)))
        return status;
    uint64_t end = last.memory.start + last.memory.size;
    sp_ipc_answer_t answer = {.all_size = end - chunk.memory.start,
                              .offset = token->offset - chunk.memory.start};
    for (uint64_t address = chunk.memory.start; address < end; address += answer.chunk_size) {
        int file = -1;
        if ((status = sp_block_find_slab(sp_as_pointer(address), &chunk)) ||
            (status = sp_paged_export(address, &file)))
            return status;
        answer.chunk_size = chunk.memory.size;
        bool sent = sp_socket_send(connection, &answer, sizeof answer, file);
        close(file);
        if (!sent)
            break;
    }
    return STREAMPOOL_SUCCESS;
}

/* The loan keeps the chunks where they are, even if the block is freed meanwhile. */
static const char *answer_token(int connection, const sp_ipc_token_t *token)
{
    void *start = sp_as_pointer(token->offset);
    sp_extent_t block;
    sp_loan_t loan = {0};
    if (token->secret != secret)
        return "it does not know this handle";
    const char *refusal = NULL;
    if (sp_loan_begin(&loan, start, token->size) || sp_block_describe(start, &block) ||
        block.id != token->block_id || block.start != token->offset || block.size != token->size)
        refusal = "the block has been freed, or the handle is damaged";
    else if (send_chunks(connection, token))
        refusal = streampool_last_error();
    sp_loan_end(&loan);
    return refusal;
}

static void answer(int connection)
{
    sp_ipc_token_t token;
    const char *refusal = sp_socket_receive(connection, &token, sizeof token, NULL)
                              ? answer_token(connection, &token)
                              : NULL;
    if (refusal) {
        sp_ipc_answer_t message = {0};
        snprintf(message.refusal, sizeof message.refusal, "%.100s", refusal);
        sp_socket_send(connection, &message, sizeof message, -1);
    }
}

static bool provide_secret(void)
{
    uint64_t random = 0;
    if (!secret && getrandom(&random, sizeof random, 0) > 0)
        atomic_compare_exchange_strong(&secret, &(uint64_t){0}, random);
    return secret != 0;
}

streampool_status_t sp_ipc_serve(sp_ipc_token_t *token)
{
    sp_socket_name_t name;
    if (!provide_secret() || !sp_listener_serve(SP_SERVICE_CHUNKS, answer, &name))
        return SP_FAIL(STREAMPOOL_ERROR_IPC, "cannot open a socket for IPC: %s", strerror(errno));
    token->file = SP_IPC_ON_PAGES;
    token->serial = name.serial;
    token->secret = secret;
    return STREAMPOOL_SUCCESS;
}

static void forget(void)
{
    secret = 0;
}
SP_IN_FORKED_CHILD(forget)
