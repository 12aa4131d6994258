#include "base/error.h"
#include "base/fork.h"
#include "base/lock.h"
#include "ipc/chunks.h"

#include <errno.h>
#include <search.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define CATALOGUE_BYTES (SP_IPC_ENTRIES * sizeof(sp_ipc_entry_t))

/* Written through a mapping, because a program may close our descriptor and reuse its number. */
static struct catalogue {
    pthread_mutex_t lock;
    sp_ipc_entry_t *entries;
    void *by_slab; /* a tsearch() tree of those in use */
    int file;
    uint64_t secret;
    uint32_t last_serial;
} catalogue = {.lock = PTHREAD_MUTEX_INITIALIZER};

static streampool_status_t open_catalogue(void)
{
    if (catalogue.entries)
        return STREAMPOOL_SUCCESS;
    void *entries = MAP_FAILED;
    int file = memfd_create(SP_IPC_FILE, MFD_CLOEXEC);
    if (file >= 0 && fchmod(file, S_IRUSR) == 0 && ftruncate(file, CATALOGUE_BYTES) == 0 &&
        getrandom(&catalogue.secret, sizeof catalogue.secret, 0) > 0)
        entries = mmap(NULL, CATALOGUE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (entries == MAP_FAILED) {
        int cause = errno;
        if (file >= 0)
            close(file);
        return SP_FAIL(STREAMPOOL_ERROR_IPC, "cannot make the IPC catalogue: %s", strerror(cause));
    }
    catalogue.entries = entries;
    catalogue.file = file;
    return STREAMPOOL_SUCCESS;
}

static int compare_slabs(const void *left, const void *right)
{
    uint64_t a = ((const sp_ipc_entry_t *)left)->buffer_id;
    uint64_t b = ((const sp_ipc_entry_t *)right)->buffer_id;
    return (a > b) - (a < b);
}

/* Sets the serial of the slab's entry, which is made now if need be, in place of the oldest. */
static streampool_status_t find_or_add_entry(const sp_slab_name_t *slab, uint32_t *serial)
{
    sp_ipc_entry_t entry = {catalogue.secret, catalogue.last_serial + 1, slab->memory.size,
                            .buffer_id = slab->memory.buffer_id};
    const sp_ipc_entry_t *const *found = tfind(&entry, &catalogue.by_slab, compare_slabs);
    if (found) {
        *serial = (uint32_t)(*found)->serial;
        return STREAMPOOL_SUCCESS;
    }
    sp_entrance_t entrance;
    streampool_status_t status = sp_pool_enter(slab->pool, &entrance);
    if (!status)
        status = sp_plain_export(&slab->memory, &entry.handle);
    sp_pool_leave(entrance);
    if (status)
        return status;

    sp_ipc_entry_t *place = &catalogue.entries[entry.serial % SP_IPC_ENTRIES];
    tdelete(place, &catalogue.by_slab, compare_slabs);
    *place = entry;
    *serial = ++catalogue.last_serial;
    return tsearch(place, &catalogue.by_slab, compare_slabs) ? status : SP_FAIL_HOST_MEMORY();
}

/* Fills in the token's way to the slab's entry. */
static streampool_status_t enter_slab(const sp_slab_name_t *slab, sp_ipc_token_t *token)
{
    sp_lock(&catalogue.lock, SP_RANK_IPC);
    streampool_status_t status = open_catalogue();
    if (!status)
        status = find_or_add_entry(slab, &token->serial);
    token->file = catalogue.file;
    token->secret = catalogue.secret;
    token->offset -= slab->memory.start;
    sp_unlock(&catalogue.lock, SP_RANK_IPC);
    return status;
}

streampool_status_t streampool_ipc_export(streampool_ipc_handle_t *handle, const void *ptr)
{
    sp_extent_t block;
    sp_slab_name_t slab;
    streampool_status_t status = handle ? sp_block_describe(ptr, &block) : SP_FAIL_NULL("handle");
    if (status || (status = sp_block_find_slab(ptr, &slab)))
        return status;
    sp_ipc_token_t token = {.version = SP_IPC_VERSION,
                            .pid = getpid(),
                            .offset = block.start,
                            .size = block.size,
                            .inner_offset = (uintptr_t)ptr - block.start,
                            .block_id = block.id};
    memcpy(token.magic, SP_IPC_MAGIC, sizeof token.magic);
    if (!(status = slab.is_chunk ? sp_ipc_serve(&token) : enter_slab(&slab, &token)))
        memcpy(handle, &token, sizeof token);
    return status;
}

static void forget(void)
{
    catalogue = (struct catalogue){.lock = PTHREAD_MUTEX_INITIALIZER};
}
SP_IN_FORKED_CHILD(forget)
