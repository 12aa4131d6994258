#include "peer/ucx/ucx.h"

#include "base/error.h"
#include "base/option.h"
#include "config.h"
#include "driver/driver.h"
#include "store/backing.h"

#include <dlfcn.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

sp_ucx_t sp_ucx;

/* ---- Loading ---- */

/*
 * Each by its path, dependencies first, so that LD_LIBRARY_PATH cannot mix in another version. The
 * first needs the second too: if it was linked to bind at once it fails, and the second brings it.
 */
static void *open_in(const char *folder)
{
    static const char *const names[] = {"libucm", "libucs", "libuct", "libucp"};
    void *library = NULL;
    for (size_t i = 0; i < SP_COUNT(names) && (library || i <= 1); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%s%s.so.0", folder, *folder ? "/" : "", names[i]);
        library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    }
    return library;
}

static void *open_library(void)
{
    void *library = dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD);
    if (library)
        return library;
    char folder[STREAMPOOL_OPTION_VALUE_MAX];
    sp_backing_claim_ucx();
    sp_option_text(SP_OPTION_UCX_DIR, folder);
    if (strcmp(folder, "auto") != 0)
        return open_in(folder);
    return open_in(access(SP_UCX_LIBDIR "/libucp.so.0", R_OK) == 0 ? SP_UCX_LIBDIR : "");
}

/* Unless the user asked UCX for them. */
static void *open_keeping_signals(void)
{
    static const int signals[] = {SIGHUP, SIGILL, SIGSEGV, SIGBUS, SIGFPE};
    struct sigaction actions[SP_COUNT(signals)];
    for (size_t i = 0; i < SP_COUNT(signals); i++)
        sigaction(signals[i], NULL, &actions[i]);
    void *library = open_library();
    for (size_t i = 0; i < SP_COUNT(signals); i++)
        if (!getenv(signals[i] == SIGHUP ? "UCX_DEBUG_SIGNO" : "UCX_HANDLE_ERRORS"))
            sigaction(signals[i], &actions[i], NULL);
    return library;
}

streampool_status_t sp_ucx_load(void)
{
    if (sp_ucx.version)
        return STREAMPOOL_SUCCESS;
    sp_driver_open(); /* if there is one, so that UCX's CUDA module finds the same */
    void *library = open_keeping_signals();
    if (!library)
        return SP_FAIL(STREAMPOOL_ERROR_UCX, "cannot load UCX (see the option ucx_dir): %s",
                       dlerror());
    bool complete = true;
#define RESOLVE(name) complete &= (sp_ucx.name = (__typeof__(name) *)dlsym(library, #name)) != NULL;
    SP_UCX_FUNCTIONS(RESOLVE)
    unsigned major = 0;
    unsigned minor = 0;
    unsigned release = 0;
    Dl_info info;
    if (sp_ucx.ucp_get_version)
        sp_ucx.ucp_get_version(&major, &minor, &release);
    sp_ucx.file = dladdr((void *)sp_ucx.ucp_get_version, &info) ? info.dli_fname : "libucp";
    if (!complete || UCP_VERSION(major, minor) < SP_UCX_OLDEST)
        return SP_FAIL(STREAMPOOL_ERROR_UCX, "%.200s is UCX %u.%u, and peers need 1.19 or later",
                       sp_ucx.file, major, minor);
    sp_ucx.version = UCP_VERSION(major, minor);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_ucx_status(ucs_status_t result, const char *call)
{
    if (result == UCS_OK)
        return STREAMPOOL_SUCCESS;
    return SP_FAIL(STREAMPOOL_ERROR_UCX, "%s failed: %s", call, sp_ucx.ucs_status_string(result));
}

/*
 * ---- Transports ----
 * UCX only fetches pieces for us, so it gets no transport that opens anything to other users:
 * neither System V segments nor TCP ports. UCX's TCP transport would also abort this process if a
 * peer died while fetching from it. That transport serves only our tests, as a stand-in for RDMA.
 */

static const struct transport {
    sp_medium_t medium;
    const char *name;
    const char *aliases; /* the words by which UCX_TLS can choose it; NULL for the stand-in */
} transports[] = {
    {SP_MEDIUM_IPC, "cuda_ipc", "cuda_ipc,cuda"},
    {SP_MEDIUM_NETWORK, "rc", "rc,ib,rc_v,rc_x,rc_verbs,rc_mlx5"},
    {SP_MEDIUM_NETWORK, "dc", "dc,ib,dc_x,dc_mlx5"},
    {SP_MEDIUM_NETWORK, "srd", "srd,ib"},
    {SP_MEDIUM_NETWORK, "tcp", NULL},
};

/* Both are lists with commas. */
static bool share_a_word(const char *first, const char *second)
{
    for (const char *a = first; *a; a += strcspn(a, ","), a += *a != '\0')
        for (const char *b = second; *b; b += strcspn(b, ","), b += *b != '\0')
            if (strcspn(a, ",") == strcspn(b, ",") && strncmp(a, b, strcspn(a, ",")) == 0)
                return true;
    return false;
}

static bool is_allowed(const struct transport *transport)
{
    if (!transport->aliases)
        return getenv("SP_TEST_UCX_TCP") != NULL;
    const char *variable = getenv("UCX_TLS");
    const char *chosen = variable ? variable : "all";
    bool excludes = *chosen == '^';
    bool named = share_a_word(chosen + excludes, transport->aliases);
    return excludes ? !named : named || share_a_word(chosen, "all");
}

bool sp_ucx_serves(sp_medium_t medium, const char *transport)
{
    for (const struct transport *each = transports; each < transports + SP_COUNT(transports);
         each++)
        if (each->medium == medium && strncmp(transport, each->name, strlen(each->name)) == 0)
            return true;
    return false;
}

/*
 * UCX makes no endpoint without a lane for its own messages, so cuda_ipc comes with the posix
 * transport, which keeps two small files. That transport crashes where it finds no room for them.
 */
static const char *folder_for_posix(void)
{
    const char *folders[] = {getenv("UCX_POSIX_DIR"), "/dev/shm", getenv("XDG_RUNTIME_DIR"),
                             getenv("TMPDIR"), "/tmp"};
    struct statvfs room;
    for (size_t i = 0; i < SP_COUNT(folders); i++)
        if (folders[i] && !access(folders[i], W_OK | X_OK) && !statvfs(folders[i], &room) &&
            room.f_bavail * room.f_frsize >= SP_MIB)
            return folders[i];
    return NULL;
}

/* ---- Settings ---- */

static const struct setting {
    sp_medium_t medium; /* SP_MEDIA for both */
    const char *name, *value;
} settings[] = {
    /* The list of transports names what may be there, and not what must be. */
    {SP_MEDIA, "WARN_INVALID_CONFIG", "n"},
    /* The socket notices a dead peer. */
    {SP_MEDIA, "KEEPALIVE_INTERVAL", "inf"},
    /* A cached registration would go stale if UCX missed a free. */
    {SP_MEDIA, "RCACHE_ENABLE", "n"},
    {SP_MEDIA, "ALLOC_PRIO", "mmap,heap"},
    {SP_MEDIA, "PROTO_ENABLE", "y"},
    /* Without NVLink, UCX would turn this off. */
    {SP_MEDIUM_IPC, "CUDA_IPC_ENABLE_GET_ZCOPY", "on"},
    /* Else UCX closes its mapping after each fetch, and any close waits for the whole device. */
    {SP_MEDIUM_IPC, "CUDA_IPC_CACHE", "y"},
    /* Even the smallest piece goes by cuda_ipc. */
    {SP_MEDIUM_IPC, "ZCOPY_THRESH", "0"},
    /* To see whether it could stage on the device, UCX would call cuMemFree, which waits. */
    {SP_MEDIUM_IPC, "RNDV_FRAG_MEM_TYPES", "host"},
    /* The posix lane carries nothing, and so can be tiny. */
    {SP_MEDIUM_IPC, "MM_ERROR_HANDLING", "y"},
    {SP_MEDIUM_IPC, "MM_FIFO_SIZE", "2"},
    {SP_MEDIUM_IPC, "MM_RX_BUFS_GROW", "8"},
    {SP_MEDIUM_IPC, "POSIX_SHM_MIN_SIZE", "0"},
};

const char *sp_ucx_configure(sp_medium_t medium, ucp_config_t *config, ucs_status_t *result)
{
    bool for_ipc = medium == SP_MEDIUM_IPC;
    const char *folder = for_ipc ? folder_for_posix() : NULL;
    const char *helpers = sp_ucx_needs_cuda_copy() ? "posix,cuda_copy" : "posix";
    char list[64];
    /* UCX complains if it is left with no transport, and "self" is always there. */
    size_t before = (size_t)snprintf(list, sizeof list, "%s", for_ipc ? helpers : "self");
    for (size_t i = 0; i < SP_COUNT(transports); i++)
        if (transports[i].medium == medium && is_allowed(&transports[i]))
            snprintf(list + strlen(list), sizeof list - strlen(list), ",%s", transports[i].name);
    if (!list[before])
        return for_ipc ? "UCX_TLS leaves out cuda_ipc" : "UCX_TLS leaves out RDMA";
    if (for_ipc && !folder)
        return "UCX needs 1 MiB in /dev/shm, in TMPDIR or in /tmp, and none has that";

    *result = sp_ucx.ucp_config_modify(config, "TLS", list);
    if (!*result && folder)
        *result = sp_ucx.ucp_config_modify(config, "POSIX_DIR", folder);
    for (const struct setting *each = settings; each < settings + SP_COUNT(settings); each++)
        if (!*result && (each->medium == medium || each->medium == SP_MEDIA)) {
            ucs_status_t own = sp_ucx.ucp_config_modify(config, each->name, each->value);
            /* A UCX with no CUDA driver does not know those names. */
            *result = strstr(each->name, "CUDA") ? UCS_OK : own;
        }
    return NULL;
}
