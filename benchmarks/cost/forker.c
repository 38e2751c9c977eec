// Forks at a steady pace, for far less CPU than the watchers that are measured.
//
//   rq worker TOKEN JOB_MS    shaped like an RQ worker with the adapter: a process for each job
//   stranger RATE             RATE children a second, which live 200 ms
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static unsigned crc32(const char *text) {
    unsigned crc = ~0u;
    for (; *text; text++) {
        crc ^= (unsigned char)*text;
        for (int bit = 0; bit < 8; bit++) crc = crc & 1 ? crc >> 1 ^ 0xEDB88320u : crc >> 1;
    }
    return ~crc;
}

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static long start_ticks(void) {
    char stat[1024] = "";
    if (read(open("/proc/self/stat", O_RDONLY), stat, sizeof stat - 1) < 0) exit(1);
    char *field = strrchr(stat, ')');
    for (int number = 2; number < 22; number++) field = strchr(field + 1, ' ');
    return atol(field);
}

static void work(int job_ms) {
    char path[4096], body[200], line[256];
    snprintf(path, sizeof path, "%s/%d", getenv("WATCHDOG_COUNTER_DIR"), getpid());
    int file = open(path, O_WRONLY | O_CREAT, 0644);
    long start = start_ticks();
    srand(getpid());
    for (int jobs = 0;; jobs++) {
        snprintf(body, sizeof body, "%d busy=1 since=%ld job=mail start=%ld adapter=rq ready=1", jobs, milliseconds(), start);
        if (pwrite(file, line, sprintf(line, "%s sum=%08x\n", body, crc32(body)), 0) < 0) exit(1);
        int lasts = jobs ? job_ms : rand() % job_ms;  // so that the workers are out of step
        if (fork() == 0) {
            setpgid(0, 0);
            usleep(lasts * 1000);
            _exit(0);
        }
        wait(NULL);
    }
}

int main(int count, char **words) {
    if (count > 2) work(atoi(words[3]));
    signal(SIGCHLD, SIG_IGN);
    for (long began = milliseconds(), forks = 1;; forks++) {
        if (fork() == 0) {
            usleep(200000);
            _exit(0);
        }
        long pause = began + forks * 1000 / atoi(words[1]) - milliseconds();
        if (pause > 0) usleep(pause * 1000);
    }
}
