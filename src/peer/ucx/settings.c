#include "peer/ucx/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* ---- Transports ---- */

static const struct transport {
    sp_medium_t medium;
    const char *name;
    const char *aliases; /* the words by which UCX_TLS can choose it */
} transports[] = {
    {SP_MEDIUM_IPC, "cuda_ipc", "cuda_ipc,cuda"},
    {SP_MEDIUM_NETWORK, "rc", "rc,ib,rc_v,rc_x,rc_verbs,rc_mlx5"},
    {SP_MEDIUM_NETWORK, "dc", "dc,ib,dc_x,dc_mlx5"},
    {SP_MEDIUM_NETWORK, "srd", "srd,ib"},
    {SP_MEDIUM_NETWORK, "tcp", "tcp"},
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
    const char *variable = getenv("UCX_TLS");
    const char *chosen = variable ? variable : "all";
    bool excludes = *chosen == '^';
    bool named = share_a_word(chosen + excludes, transport->aliases);
    /* UCX's TCP port checks no key, so it takes both variables to open one. */
    if (strcmp(transport->name, "tcp") == 0)
        return named && !excludes && getenv("UCX_NET_DEVICES");
    return excludes ? !named : named || share_a_word(chosen, "all");
}

/* Appends the medium's transports to the list, and returns whether there are any. */
static bool list_allowed(sp_medium_t medium, char *list, size_t size)
{
    size_t before = strlen(list);
    for (const struct transport *each = transports; each < transports + SP_COUNT(transports);
         each++)
        if (each->medium == medium && is_allowed(each))
            snprintf(list + strlen(list), size - strlen(list), ",%s", each->name);
    return strlen(list) > before;
}

bool sp_settings_serves(sp_medium_t medium, const char *transport)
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

const char *sp_settings_rule_out(sp_medium_t medium)
{
    char list[64] = "";
    if (!list_allowed(medium, list, sizeof list))
        return medium == SP_MEDIUM_IPC ? "UCX_TLS leaves out cuda_ipc" : "UCX_TLS leaves out RDMA";
    if (medium == SP_MEDIUM_IPC && !folder_for_posix())
        return "UCX needs 1 MiB in /dev/shm, in TMPDIR or in /tmp, and none has that";
    return NULL;
}

/* ---- The rest ---- */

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
    /* UCX would keep a peer's memory mapped for ever. Our own mapping makes each of UCX's cheap. */
    {SP_MEDIUM_IPC, "CUDA_IPC_CACHE", "n"},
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

ucs_status_t sp_settings_apply(sp_medium_t medium, ucp_config_t *config)
{
    const char *folder = medium == SP_MEDIUM_IPC ? folder_for_posix() : NULL;
    const char *for_ipc = sp_settings_need_cuda_copy() ? "posix,cuda_copy" : "posix";
    char list[64];
    /* UCX complains if it is left with no transport, and "self" is always there. */
    snprintf(list, sizeof list, "%s", folder ? for_ipc : "self");
    list_allowed(medium, list, sizeof list);
    ucs_status_t result = sp_ucx.ucp_config_modify(config, "TLS", list);
    if (!result && folder)
        result = sp_ucx.ucp_config_modify(config, "POSIX_DIR", folder);
    for (const struct setting *each = settings; each < settings + SP_COUNT(settings); each++)
        if (!result && (each->medium == medium || each->medium == SP_MEDIA)) {
            result = sp_ucx.ucp_config_modify(config, each->name, each->value);
            /* A UCX with no CUDA driver does not know these names. */
            result = strstr(each->name, "CUDA") ? UCS_OK : result;
        }
    return result;
}
