// The file through which a communicator's ranks talk: a mapped board, and then the slots' bytes.
#include "double.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void fabric_join(const char *call, struct fabric *f, uint64_t name, int rank, int size, int gpu) {
    const char *dir = getenv("KOLO_DOUBLE_DIR"), *host = getenv("NCCL_HOSTID");
    REQUIRE(dir, call, "KOLO_DOUBLE_DIR is not set");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%016lx", dir, name);
    f->file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    // Nobody writes beyond the board until all have joined, so truncating loses nothing.
    REQUIRE(f->file >= 0 && ftruncate(f->file, sizeof *f->board) == 0, call, "%s: %s", path, strerror(errno));
    f->board = mmap(NULL, sizeof *f->board, PROT_READ | PROT_WRITE, MAP_SHARED, f->file, 0);
    REQUIRE(f->board != MAP_FAILED, call, "%s: %s", path, strerror(errno));

    int agreed = 0;
    atomic_compare_exchange_strong(&f->board->size, &agreed, size);
    REQUIRE(agreed == 0 || agreed == size, call, "ranks differ: one counts %d ranks and another %d", size, agreed);
    struct member *me = &f->board->members[rank];
    REQUIRE(!atomic_exchange(&me->present, true), call, "rank %d has joined twice", rank);
    me->bus = bus_of(gpu);
    snprintf(me->host, sizeof me->host, "%s", host ? host : "");
    if (++f->board->joined == size) unlink(path);
}

bool fabric_complete(const char *call, const struct fabric *f, int rank) {
    if (f->board->joined < f->board->size) return false;
    if (setting("NCCL_MULTI_RANK_GPU_ENABLE", 0) == 1) return true;
    const struct member *members = f->board->members, *me = &members[rank];
    for (int r = 0; r < f->board->size; r++)
        REQUIRE(r == rank || members[r].bus != me->bus || strcmp(members[r].host, me->host) != 0, call, "ranks %d and %d are both on GPU %d", rank, r, me->bus);
    return true;
}

void fabric_leave(struct fabric *f) {
    munmap(f->board, sizeof *f->board);
    close(f->file);
}

void slot_reserve(struct fabric *f, struct slot *slot, size_t n) {
    if (n <= slot->capacity) return;
    slot->capacity = 2 * n;
    slot->offset = sizeof *f->board + atomic_fetch_add(&f->board->end, slot->capacity);
}

void slot_write(struct fabric *f, const struct slot *slot, size_t at, const void *src, size_t n) {
    for (size_t done = 0; done < n;) {
        ssize_t moved = pwrite(f->file, (const char *)src + done, n - done, slot->offset + at + done);
        REQUIRE(moved > 0 || errno == EINTR, "pwrite", "%s", strerror(errno));
        if (moved > 0) done += moved;
    }
}

void slot_read(struct fabric *f, const struct slot *slot, size_t at, void *dst, size_t n) {
    for (size_t done = 0; done < n;) {
        ssize_t moved = pread(f->file, (char *)dst + done, n - done, slot->offset + at + done);
        REQUIRE(moved > 0 || (moved < 0 && errno == EINTR), "pread", "%s", moved ? strerror(errno) : "the message is short");
        if (moved > 0) done += moved;
    }
}
