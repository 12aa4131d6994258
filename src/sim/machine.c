/*
 * The machine that the devices are in.
 *
 * By default each process is a machine of its own, with devices that no other process has. So tests
 * that run side by side never meet. Processes whose SP_SIM_MACHINE names the same file share their
 * devices' memory, as on a real machine. Each counts its bytes in a slot of that file, and holds a
 * lock on the slot. The lock goes with the process however that ends, and the bytes then count no
 * more. Two processes that take the last bytes at the same instant may both get them.
 */
#include "sim/internal.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SLOTS = 64
};

typedef struct slot {
    _Atomic uint64_t used[SIM_DEVICES];
} slot_t;

static struct {
    slot_t *own;   /* NULL until the first call */
    slot_t *slots; /* NULL if the machine is this process's alone */
    int file;
    uint64_t id;
} machine;

static struct flock lock_on(int slot)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
}

static bool join(const char *path)
{
    struct stat status;
    size_t size = SLOTS * sizeof(slot_t);
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    bool is_ours =
        file >= 0 && !fstat(file, &status) &&
        (status.st_size == (off_t)size || (!status.st_size && !ftruncate(file, (off_t)size)));
    slot_t *slots =
        is_ours ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
    for (int slot = 0; slots != MAP_FAILED && slot < SLOTS; slot++) {
        struct flock lock = lock_on(slot);
        if (fcntl(file, F_SETLK, &lock) != 0)
            continue;
        for (int device = 0; device < SIM_DEVICES; device++)
            slots[slot].used[device] = 0;
        machine.own = &slots[slot];
        machine.slots = slots;
        machine.file = file;
        machine.id = status.st_ino + (status.st_dev << 40) + (UINT64_C(1) << 32);
        return true;
    }
    return false;
}

static void start(void)
{
    static slot_t alone;
    if (machine.own)
        return;
    const char *path = getenv("SP_SIM_MACHINE");
    machine.own = &alone;
    machine.id = (uint64_t)getpid();
    if (path && *path && !join(path))
        checker_object("SP_SIM_MACHINE names a file that cannot be used, or has 64 processes");
}

CUuuid machine_uuid(CUdevice device)
{
    start();
    CUuuid uuid = {{(char)device}};
    memcpy(uuid.bytes + 1, &machine.id, sizeof machine.id);
    return uuid;
}

void machine_count(CUdevice device, int64_t bytes)
{
    start();
    machine.own->used[device] += (uint64_t)bytes;
}

/* A process's own lock does not show. */
static bool is_another_process(int slot)
{
    struct flock lock = lock_on(slot);
    return fcntl(machine.file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

uint64_t machine_used(CUdevice device)
{
    start();
    uint64_t bytes = machine.own->used[device];
    for (int slot = 0; machine.slots && slot < SLOTS; slot++) {
        uint64_t used = machine.slots[slot].used[device];
        bytes += used && is_another_process(slot) ? used : 0;
    }
    return bytes;
}
