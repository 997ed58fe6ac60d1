"""A wall clock that a test can step, in the processes that preload it. The host's is untouched."""

import subprocess
import sys

SOURCE = """
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
static volatile long *step_ns;
__attribute__((constructor)) static void map(void) {
    step_ns = mmap(0, sizeof(long), PROT_READ, MAP_SHARED, open(STEP, O_RDONLY), 0);
}
int clock_gettime(clockid_t clock, struct timespec *now) {
    int error = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME && step_ns) {
        long ns = now->tv_sec * 1000000000 + now->tv_nsec + *step_ns;
        *now = (struct timespec){ ns / 1000000000, ns % 1000000000 };
    }
    return error;
}
"""


class WallClock:
    def __init__(self, folder):
        self.step, library = folder / "step", folder / "clock.so"
        self.step.write_bytes(bytes(8))
        build = ["cc", "-xc", "-shared", "-fPIC", f'-DSTEP="{self.step}"', "-o", library, "-"]
        subprocess.run(build, input=SOURCE, text=True, check=True)
        self.env, self.prefix = {"LD_PRELOAD": str(library)}, ["env", f"LD_PRELOAD={library}"]

    def set_ahead(self, seconds):
        """Sets this clock that many seconds ahead of the host's."""
        with self.step.open("r+b") as file:
            file.write(round(seconds * 1e9).to_bytes(8, sys.byteorder, signed=True))
