// The lock, handles, settings, counters, and the report of a broken rule.
#include "double.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

void violation(const char *call, const char *format, ...) {
    char text[512], path[PATH_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fprintf(stderr, "GPU double: %s: %s\n", call, text);
    // A test that expects a rank to die must still learn why it did.
    const char *dir = getenv("KOLO_DOUBLE_DIR");
    if (dir) {
        snprintf(path, sizeof path, "%s/violations", dir);
        dprintf(open(path, O_WRONLY | O_CREAT | O_APPEND, 0600), "%s: %s\n", call, text);
    }
    abort(); // Go answers with the caller's stack
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

int lock(void) { return pthread_mutex_lock(&mutex); }

void unlock(int *guard) { pthread_mutex_unlock(&mutex); }

void nap(void) {
    unlock(NULL);
    usleep(100);
    lock();
}

double napping(double *start) {
    nap();
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    double now = t.tv_sec + t.tv_nsec / 1e9;
    if (*start == 0) *start = now;
    return now - *start;
}

void *allocate(size_t bytes) {
    void *p = calloc(1, bytes);
    REQUIRE(p, "calloc", "the host has no %zu bytes", bytes);
    return p;
}

bool fault(const char *name) {
    const char *chosen = getenv("KOLO_DOUBLE_FAULT");
    return chosen && strcmp(chosen, name) == 0;
}

long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text && *text ? atol(text) : otherwise;
}

// A handle is the address of an entry.
enum { MAX_HANDLES = 1 << 22 };
static struct entry {
    enum kind kind;
    void *object;
} entries[MAX_HANDLES];
static atomic_size_t handles;

void *new_handle(enum kind kind, void *object) {
    REQUIRE(handles < MAX_HANDLES, "new_handle", "the double has only %d handles", MAX_HANDLES);
    entries[handles] = (struct entry){kind, object};
    return &entries[handles++];
}

void *object_of(const char *call, enum kind kind, const void *handle) {
    static const char *const names[] = {[STREAM] = "a stream", [EVENT] = "an event", [COMMUNICATOR] = "a communicator"};
    uintptr_t offset = (uintptr_t)handle - (uintptr_t)entries;
    size_t i = offset / sizeof *entries;
    REQUIRE(offset % sizeof *entries == 0 && i < handles && entries[i].kind == kind, call, "%p is not %s", handle, names[kind]);
    return entries[i].object;
}

struct counters counters;

__attribute__((visibility("default"))) void doubleCounters(struct counters *out) {
    LOCKED;
    counters.calls--;
    *out = counters;
}
