/* What `streampool top` is told. */
#ifndef SP_POOL_GROWTH_REPORT_H
#define SP_POOL_GROWTH_REPORT_H

/* Sends a report for each pool. Makes no driver call, and so never waits for the device. */
void sp_report_pools(int connection);

#endif
