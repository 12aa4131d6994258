/* Messages on standard error. */
#ifndef SP_BASE_LOG_H
#define SP_BASE_LOG_H

#include "base/compiler.h"

/* In the order of the log option's choices. */
typedef enum sp_log_level {
    SP_LOG_OFF,
    SP_LOG_WARN,
    SP_LOG_INFO,
    SP_LOG_DEBUG
} sp_log_level_t;

void sp_log_set_level(sp_log_level_t level);

/* Writes a line, with our name and the process id, if the log option is `level` or above. */
SP_PRIVATE_API void sp_log(sp_log_level_t level, const char *format, ...) SP_PRINTF(2, 3);

/* Writes a message whatever the log option says, in one piece so that processes do not mix. */
SP_PRIVATE_API void sp_print(const char *format, ...) SP_PRINTF(1, 2);

#endif
