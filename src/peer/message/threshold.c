#include "peer/message/threshold.h"

#include "base/option.h"

#include <stdlib.h>
#include <string.h>

/* What auto means. `streampool bench peer` recommended them; see docs/benchmarks.md. */
#define AUTO_FOR_DEVICE (8 * SP_KIB)
#define AUTO_FOR_HOST (128 * SP_KIB)

#define UCX_AUTO ((size_t)-2) /* and inf is SIZE_MAX */

static size_t within_host, between_hosts; /* as UCX_RNDV_THRESH has them */

/* One value, or a list such as "intra:8k,inter:auto". UCX has refused anything else by now. */
static size_t read_ucx_value(const char *prefix)
{
    char list[256];
    const char *variable = getenv("UCX_RNDV_THRESH");
    snprintf(list, sizeof list, "%s", variable ? variable : "");
    size_t bytes = UCX_AUTO;
    bool named = false;
    for (char *item, *rest = list; !named && (item = strsep(&rest, ","));)
        if ((named = strstr(item, prefix) == item) || (*item && !strchr(item, ':')))
            sp_ucx.ucs_str_to_memunits(named ? item + strlen(prefix) : item, &bytes);
    return bytes;
}

static void read_ucx_variable(void)
{
    within_host = read_ucx_value("intra:");
    between_hosts = read_ucx_value("inter:");
}

uint64_t sp_threshold_for(const sp_transfer_t *transfer)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    sp_threshold_kind_t kind = (sp_threshold_kind_t)sp_option_number(SP_OPTION_RNDV_THRESH);
    if (kind == SP_THRESHOLD_SIZE)
        return sp_option_bytes(SP_OPTION_RNDV_THRESH, 0);
    pthread_once(&once, read_ucx_variable);
    size_t bytes = transfer->peer->distance == SP_OTHER_HOST ? between_hosts : within_host;
    if (kind == SP_THRESHOLD_UNSET && bytes != UCX_AUTO)
        return bytes;
    return transfer->buffer.on_device ? AUTO_FOR_DEVICE : AUTO_FOR_HOST;
}

streampool_status_t streampool_peer_set_rndv_thresh(size_t bytes)
{
    char text[32] = "inf";
    if (bytes <= INT64_MAX)
        snprintf(text, sizeof text, "%zu", bytes);
    return streampool_set_option("rndv_thresh", text);
}
