#include "base/error.h"
#include "base/fork.h"
#include "base/list.h"
#include "base/lock.h"
#include "base/meta.h"
#include "ipc/chunks.h"
#include "store/paged.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* One for each import. The driver counts how often a slab is open, and maps it once. */
typedef struct import {
    sp_list_t link;
    sp_extent_t block;
    uint64_t address; /* that the caller was given */
    /* Pages outlive their context, so then this is a witness of that: see pool/context/witness.h.
     */
    sp_plain_t slab;
    sp_run_t pages; /* or zeros */
    uint64_t token_block_id;
} import_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sp_list_t imports = {&imports, &imports}; /* newest first */
static atomic_size_t import_count;

static import_t *import_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, import_t, link);
}

bool sp_ipc_is_token(const void *handle)
{
    return memcmp(handle, SP_IPC_MAGIC, strlen(SP_IPC_MAGIC)) == 0;
}

/* A token comes from outside, so nothing is opened that is not a catalogue. */
static const char *read_entry(const sp_ipc_token_t *token, sp_ipc_entry_t *entry)
{
    static const char gone[] = "it has exited, or it is in another container";
    char path[64];
    char target[64] = "";
    snprintf(path, sizeof path, "/proc/%d/fd/%d", token->pid, token->file);
    if (readlink(path, target, sizeof target - 1) < 0)
        return errno == ENOENT ? gone : strerror(errno);
    if (strstr(target, "memfd:" SP_IPC_FILE) != target + (*target == '/'))
        return gone;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return strerror(errno);
    off_t position = (off_t)(token->serial % SP_IPC_ENTRIES * sizeof *entry);
    bool whole = pread(file, entry, sizeof *entry, position) == sizeof *entry;
    close(file);
    if (!whole || entry->secret != token->secret || entry->serial != token->serial)
        return "it does not know this handle";
    bool inside =
        token->offset < entry->slab_size && token->size <= entry->slab_size - token->offset;
    return inside ? NULL : "the handle is damaged";
}

static streampool_status_t read_token(const void *handle, sp_ipc_token_t *token)
{
    memcpy(token, handle, sizeof *token);
    if (!sp_ipc_is_token(handle))
        return SP_FAIL(STREAMPOOL_ERROR_IPC, "the handle was not made by streampool");
    if (token->version != SP_IPC_VERSION)
        return SP_FAIL(STREAMPOOL_ERROR_IPC, "the handle is of version %u, and we know only %d",
                       token->version, SP_IPC_VERSION);
    if (token->inner_offset >= token->size)
        return SP_FAIL(STREAMPOOL_ERROR_IPC, "the handle is damaged");
    return STREAMPOOL_SUCCESS;
}

static streampool_status_t open_slab(import_t *import, const sp_ipc_token_t *token, unsigned flags)
{
    sp_ipc_entry_t entry;
    const char *cause = read_entry(token, &entry);
    if (cause)
        return SP_FAIL(STREAMPOOL_ERROR_IPC, "cannot import from process %d: %s", token->pid,
                       cause);
    streampool_status_t status = sp_plain_import(entry.handle, flags, &import->slab);
    import->block.start = import->slab.start + token->offset;
    return status;
}

static void unmap_pages(const import_t *import)
{
    sp_paged_give_up(import->pages.start, import->pages.size, import->pages.size);
}

static streampool_status_t open_pages(import_t *import, const sp_ipc_token_t *token)
{
    sp_scope_t scope = sp_context_relax();
    streampool_status_t status = sp_ipc_fetch(token, &import->pages, &import->block.start);
    if (!status && (status = sp_plain_take_witness(&import->slab)))
        unmap_pages(import);
    sp_context_leave(scope);
    return status == STREAMPOOL_ERROR_OUT_OF_MEMORY
               ? sp_driver_status(CUDA_ERROR_OUT_OF_MEMORY, "cuMemAlloc")
               : status;
}

/* Freeing the witness waits for the work that may still use the pages. */
static streampool_status_t close_memory(const import_t *import)
{
    if (!import->pages.size)
        return sp_plain_close(&import->slab);
    sp_scope_t scope = sp_context_relax();
    CUresult result = sp_plain_return_scrap(import->slab.start);
    sp_context_leave(scope);
    if (!result)
        unmap_pages(import);
    return sp_driver_status(result, "cuMemFree");
}

static void drop(import_t *import)
{
    sp_list_remove(&import->link);
    import_count--;
}

static bool went_with_its_context(const import_t *import)
{
    bool gone = false;
    sp_buffer_ask(import->slab.start, import->slab.buffer_id, &gone);
    return gone;
}

/* With the lock held. Returns whether the import was dropped. */
static bool drop_if_gone(import_t *import)
{
    if (!went_with_its_context(import))
        return false;
    drop(import);
    unmap_pages(import);
    sp_meta_free(import);
    return true;
}

/* A chore of the idle thread, or an exporter's chunks would stay with a program that was reset. */
static void drop_all_that_are_gone(void)
{
    sp_lock(&lock, SP_RANK_IPC);
    SP_LIST_EACH (link, &imports)
        drop_if_gone(import_at(link));
    sp_unlock(&lock, SP_RANK_IPC);
}

/* A block that is imported twice has one id. */
static void remember(import_t *import)
{
    sp_lock(&lock, SP_RANK_IPC);
    import->block.id = sp_block_new_id();
    SP_LIST_EACH (link, &imports) {
        const import_t *other = import_at(link);
        if (other->slab.buffer_id == import->slab.buffer_id &&
            other->token_block_id == import->token_block_id)
            import->block.id = other->block.id;
    }
    sp_list_prepend(&imports, &import->link);
    import_count++;
    sp_unlock(&lock, SP_RANK_IPC);
}

streampool_status_t sp_ipc_import(void **ptr, const void *handle, unsigned flags)
{
    sp_ipc_token_t token;
    streampool_status_t status = read_token(handle, &token);
    if (status)
        return status;
    import_t *import = sp_meta_alloc(sizeof *import);
    if (!import)
        return SP_FAIL_HOST_MEMORY();
    bool on_pages = token.file == SP_IPC_ON_PAGES;
    if ((status = on_pages ? open_pages(import, &token) : open_slab(import, &token, flags))) {
        sp_meta_free(import);
        return status;
    }
    if (on_pages)
        sp_idle_start(drop_all_that_are_gone);
    import->token_block_id = token.block_id;
    import->block.size = token.size;
    import->address = import->block.start + token.inner_offset;
    *ptr = sp_as_pointer(import->address);
    remember(import);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t streampool_ipc_import(void **ptr, const streampool_ipc_handle_t *handle)
{
    if (!ptr || !handle)
        return SP_FAIL_NULL(ptr ? "handle" : "ptr");
    sp_context_t context;
    streampool_status_t status = sp_context_current(&context);
    return status ? status : sp_ipc_import(ptr, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

/* With the lock held. Imports that went with their context are dropped on the way. */
static import_t *find(uint64_t address, bool exactly)
{
    SP_LIST_EACH (link, &imports) {
        import_t *import = import_at(link);
        if (exactly ? address != import->address
                    : address - import->block.start >= import->block.size)
            continue;
        if (!drop_if_gone(import))
            return import;
    }
    return NULL;
}

streampool_status_t streampool_ipc_close(void *ptr)
{
    sp_lock(&lock, SP_RANK_IPC);
    import_t *import = find((uintptr_t)ptr, true);
    if (import)
        drop(import);
    sp_unlock(&lock, SP_RANK_IPC);
    if (!import)
        return SP_FAIL(STREAMPOOL_ERROR_FOREIGN_POINTER, "%p was not imported", ptr);

    streampool_status_t status = close_memory(import);
    if (status)
        remember(import);
    else
        sp_meta_free(import);
    return status;
}

bool sp_ipc_describe(const void *ptr, sp_extent_t *extent)
{
    if (!SP_LOAD(import_count))
        return false;
    sp_lock(&lock, SP_RANK_IPC);
    const import_t *import = find((uintptr_t)ptr, false);
    if (import)
        *extent = import->block;
    sp_unlock(&lock, SP_RANK_IPC);
    return import != NULL;
}

bool sp_ipc_maps(uint64_t address)
{
    bool maps = false;
    sp_lock(&lock, SP_RANK_IPC);
    SP_LIST_EACH (link, &imports)
        maps |= import_at(link)->slab.start == address && !went_with_its_context(import_at(link));
    sp_unlock(&lock, SP_RANK_IPC);
    return maps;
}

static void forget(void)
{
    lock = SP_FRESH_MUTEX;
    sp_list_init(&imports);
    import_count = 0;
}
SP_IN_FORKED_CHILD(forget)
