/*
 * Living under compute-sanitizer.
 *
 * That tool reports each driver call that fails as an error of the program. The pool asks some
 * questions to which a failure is an ordinary answer, and under the tool must ask them differently.
 */
#ifndef SP_DRIVER_SANITIZER_H
#define SP_DRIVER_SANITIZER_H

#include "driver/driver.h"

/* Whether compute-sanitizer started this process, or one of its ancestors. */
SP_PRIVATE_API bool sp_sanitizer_is_attached(void);

/* Whether that tool is attached, and was not told to ignore NVTX. */
bool sp_sanitizer_hears_nvtx(void);

/* Replaces those questions in the table, which is not yet in use. */
void sp_sanitizer_quieten(sp_driver_t *table);

#endif
