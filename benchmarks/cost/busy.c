/* A process that runs now and then, as real ones do: busy MEBIBYTES MILLISECONDS
 *
 * It takes that much memory and prints its pid. After that it wakes once in that time on average. If it has memory,
 * its RSS then moves by up to 128 KiB, as it would with a request. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SCRATCH = 128 * 1024 };

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    size_t size = (size_t)atoi(argv[1]) << 20;
    long mean_pause = atol(argv[2]) * 1000;
    char *scratch = mmap(NULL, SCRATCH + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (scratch == MAP_FAILED) return 1;
    madvise(scratch, SCRATCH + size, MADV_NOHUGEPAGE);
    memset(scratch + SCRATCH, 1, size);
    printf("%d\n", getpid());
    fclose(stdout);

    srandom(getpid());
    for (;;) {
        usleep(random() % (2 * mean_pause));
        if (size) {
            madvise(scratch, SCRATCH, MADV_DONTNEED);
            memset(scratch, 1, random() % SCRATCH);
        }
    }
}
