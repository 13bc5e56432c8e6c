// Preloaded into a broker, holds its syncs for as long as the file named by STALL_FLAG exists.

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int when_released(long call, int descriptor) {
    const char *flag = getenv("STALL_FLAG");
    while (flag && access(flag, F_OK) == 0) {
        usleep(5000);
    }
    return syscall(call, descriptor);
}

int fsync(int descriptor) { return when_released(SYS_fsync, descriptor); }

int fdatasync(int descriptor) { return when_released(SYS_fdatasync, descriptor); }
