/*
 * Other processes on the test's device. Each is this test program again, and plays a role: a
 * function that takes its steps in turn with the test's, by meeting the test between them.
 *
 * On the simulator the test's processes share one machine, and meet no others.
 */
#ifndef TESTS_SUPPORT_NEIGHBOUR_H
#define TESTS_SUPPORT_NEIGHBOUR_H

#include "support/device.h"

#include <streampool/streampool.h>
#include <sys/types.h>

typedef struct neighbour {
    pid_t pid;
    int line; /* to meet on */
} neighbour_t;

/*
 * Call this first in main(). In a neighbour it plays the role and exits. Everywhere the primary
 * context of device 0 is current afterwards, and the idle thread is off.
 */
void neighbours_begin(char **argv);

/* Returns once the neighbour has started CUDA. `name` is its argv[0]. */
neighbour_t start_named(const char *name, void (*role)(void));
neighbour_t start_linked(void (*role)(void));
neighbour_t start_preloaded(void (*role)(void));

/* Both sides go on once both have arrived. A role uses the second function. */
void meet(neighbour_t neighbour);
void meet_the_test(void);

/* For a role: whether the test is waiting to meet, after up to so many milliseconds. */
bool test_is_waiting(int milliseconds);

/* Lets the neighbour exit once its role has ended, and asserts that its expectations held. */
void finish(neighbour_t neighbour);

/* Ends the neighbours that a test has left, gives back this process's memory, and checks. */
int neighbours_teardown(void **state);
#define NEIGHBOUR_TEST(name) cmocka_unit_test_teardown(name, neighbours_teardown)

/* Takes all but 12 GiB of the device for good, which makes filling the rest quick. */
void make_the_device_small(void);

/* So many hundredths of those 12 GiB. */
size_t percent(size_t share);

uint64_t reserved_bytes(void);

/* Leaves this much idle on pages, behind a fence that has completed. */
void hoard(size_t size);

#endif
