/* The thread that hands out the chunks of exported blocks. */
#include "base/background.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/lock.h"
#include "ipc/chunks.h"
#include "store/paged.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

/* An importer that has stopped holds up the others for this many seconds. */
enum {
    PATIENCE = 2
};

typedef struct listener {
    int file; /* -1 while no thread answers */
    ino_t inode;
    uint32_t serial;
    uint64_t secret;
} listener_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static listener_t listener = {.file = -1};

/* A program may close our descriptor, and reuse its number. */
static bool is_still_ours(const listener_t *ours)
{
    struct stat status;
    return ours->file >= 0 && fstat(ours->file, &status) == 0 && status.st_ino == ours->inode;
}

/* ---- Answering ---- */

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
        bool sent = sp_ipc_send(connection, &answer, sizeof answer, file);
        close(file);
        if (!sent)
            break;
    }
    return STREAMPOOL_SUCCESS;
}

/* The loan keeps the chunks where they are, even if the block is freed meanwhile. */
static const char *answer_token(int connection, const sp_ipc_token_t *token, uint64_t secret)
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

static void answer(int connection, uint64_t secret)
{
    sp_ipc_token_t token;
    sp_ipc_limit_waits(connection, PATIENCE);
    const char *refusal = "it is of another user";
    if (sp_ipc_is_trusted(connection))
        refusal = sp_ipc_receive(connection, &token, sizeof token, NULL)
                      ? answer_token(connection, &token, secret)
                      : NULL;
    if (refusal) {
        sp_ipc_answer_t message = {0};
        snprintf(message.refusal, sizeof message.refusal, "%.100s", refusal);
        sp_ipc_send(connection, &message, sizeof message, -1);
    }
}

static void *serve(void *unused)
{
    sp_lock(&lock, SP_RANK_IPC);
    listener_t ours = listener;
    sp_unlock(&lock, SP_RANK_IPC);
    sp_context_relax();
    while (is_still_ours(&ours)) {
        int connection = accept4(ours.file, NULL, NULL, SOCK_CLOEXEC);
        if (connection < 0) {
            poll(NULL, 0, 10); /* the process may have no file to spare just now */
            continue;
        }
        answer(connection, ours.secret);
        close(connection);
    }
    return unused;
}

/* ---- Starting ---- */

static streampool_status_t start(sp_ipc_token_t token)
{
    struct sockaddr_un address;
    struct stat status;
    pthread_t thread;
    int file = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    bool started = file >= 0 && getrandom(&token.secret, sizeof token.secret, 0) > 0 &&
                   getrandom(&token.serial, sizeof token.serial, 0) > 0 &&
                   bind(file, (struct sockaddr *)&address, sp_ipc_address(&token, &address)) == 0 &&
                   listen(file, SOMAXCONN) == 0 && fstat(file, &status) == 0 &&
                   sp_background_start(&thread, "streampool-ipc", serve, NULL);
    if (!started) {
        int cause = errno;
        if (file >= 0)
            close(file);
        return SP_FAIL(STREAMPOOL_ERROR_IPC, "cannot open a socket for IPC: %s", strerror(cause));
    }
    pthread_detach(thread);
    listener = (listener_t){file, status.st_ino, token.serial, token.secret};
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_ipc_serve(sp_ipc_token_t *token)
{
    sp_lock(&lock, SP_RANK_IPC);
    streampool_status_t status = is_still_ours(&listener) ? STREAMPOOL_SUCCESS : start(*token);
    token->file = SP_IPC_ON_PAGES;
    token->serial = listener.serial;
    token->secret = listener.secret;
    sp_unlock(&lock, SP_RANK_IPC);
    return status;
}

/* A child that kept the socket would leave importers waiting after its parent had gone. */
static void forget(void)
{
    if (is_still_ours(&listener))
        close(listener.file);
    lock = SP_FRESH_MUTEX;
    listener = (listener_t){.file = -1};
}
SP_IN_FORKED_CHILD(forget)
