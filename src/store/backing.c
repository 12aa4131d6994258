#include "store/backing.h"

#include "base/option.h"
#include "driver/sanitizer.h"
#include "store/scrutiny.h"

#include <link.h>
#include <stdlib.h>
#include <string.h>

static atomic_bool ucx_is_ours;

void sp_backing_claim_ucx(void)
{
    ucx_is_ours = true;
}

/* ---- Other libraries ---- */

/*
 * MPICH insists on a legacy IPC handle. Open MPI, libfabric and UCX copy pages through the host, or
 * register only a block's first chunk.
 */
static const struct library {
    const char *prefix; /* of its file's name */
    const char *reason;
    bool may_be_ours;
} libraries[] = {
    {"libmpi", "the process has loaded MPI", false},
    {"libfabric", "the process has loaded libfabric", false},
    {"libucp", "the process has loaded a UCX of its own", true},
    {"libucxx", "the process has loaded a UCX of its own", false},
};

static int find_reason(struct dl_phdr_info *object, size_t size, void *reason)
{
    (void)size;
    const char *slash = strrchr(object->dlpi_name, '/');
    const char *name = slash ? slash + 1 : object->dlpi_name;
    for (const struct library *each = libraries; each < libraries + SP_COUNT(libraries); each++) {
        if (strncmp(name, each->prefix, strlen(each->prefix)) == 0 &&
            !(each->may_be_ours && ucx_is_ours)) {
            *(const char **)reason = each->reason;
            return 1;
        }
    }
    return 0;
}

/* Such a process may load MPI only after its first allocations. */
static bool was_started_by_mpi(void)
{
    static const char *const ranks[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                        "MV2_COMM_WORLD_RANK", "PALS_RANKID"};
    for (size_t i = 0; i < SP_COUNT(ranks); i++)
        if (getenv(ranks[i]))
            return true;
    return false;
}

/* ---- The choice ---- */

const char *sp_backing_why_plain(const sp_paging_t *paging)
{
    /* compute-sanitizer knows no block that crosses chunks. */
    if (sp_scrutiny_choose())
        return sp_sanitizer_is_attached() ? "compute-sanitizer is attached"
                                          : "the passthrough option is on";
    sp_backing_mode_t mode = (sp_backing_mode_t)sp_option_number(SP_OPTION_BACKING);
    if (mode == SP_BACKING_PLAIN)
        return "the backing option says so";
    if (paging->lack || mode == SP_BACKING_PAGES)
        return paging->lack;
    if (!paging->reached_by_all)
        return "another visible device cannot be given access to pages";
    if (sp_option_number(SP_OPTION_FREE) == SP_FREE_STREAM)
        return "the free mode is stream, in which cudaMalloc shares the streams' memory";
    if (was_started_by_mpi())
        return "an MPI launcher started the process";
    const char *reason = NULL;
    dl_iterate_phdr(find_reason, &reason);
    return reason;
}
