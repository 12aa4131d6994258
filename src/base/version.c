#include "config.h"

#include <streampool/streampool.h>

const char *streampool_version(void)
{
    return PACKAGE_VERSION;
}
