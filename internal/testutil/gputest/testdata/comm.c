// The life of a communicator: init, split, polling, and its three ends.
#include "double.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

static const char *_Atomic last_error = "";

ncclResult_t ncclGetVersion(int *version) {
    *version = setting("KOLO_DOUBLE_NCCL_VERSION", NCCL_VERSION_CODE);
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    static const char *const texts[] = {
        "no error", "unhandled cuda error", "unhandled system error", "internal error", "invalid argument",
        "invalid usage", "remote process exited or there was a network error", "NCCL operation in progress", "timeout",
    };
    return (size_t)result < sizeof texts / sizeof *texts ? texts[result] : "unknown result code";
}

const char *ncclGetLastError(ncclComm_t comm) { return last_error; }

static uint64_t mix(uint64_t a, uint64_t b) {
    a = (a ^ (a >> 31)) * 0x9e3779b97f4a7c15 + b + 1;
    return (a ^ (a >> 29)) * 0xbf58476d1ce4e5b9;
}

// Every byte of an id follows from its first eight, so one that arrives damaged is noticed.
static ncclUniqueId id_named(uint64_t name) {
    ncclUniqueId id;
    for (size_t at = 0; at < sizeof id; at += sizeof name, name = mix(name, at)) memcpy(id.internal + at, &name, sizeof name);
    return id;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    uint64_t name;
    if (getrandom(&name, sizeof name, 0) != sizeof name) return ncclSystemError;
    *id = id_named(name);
    return ncclSuccess;
}

struct comm *enter(const char *call, ncclComm_t handle) {
    struct comm *comm = object_of(call, COMMUNICATOR, handle);
    REQUIRE(!atomic_exchange(&comm->busy, true), call, "concurrent calls on one communicator");
    lock();
    counters.calls++;
    REQUIRE(!comm->ended_by, call, "the communicator is used after %s", comm->ended_by);
    REQUIRE(!comm->group || comm->group == this_thread(), call, "wrong thread: another has this communicator in its open group");
    return comm;
}

void leave(struct comm **comm) {
    (*comm)->busy = false;
    unlock(NULL);
}

static void require_settled(const char *call, const struct comm *comm) {
    REQUIRE(!comm->pending, call, "wrong order: %s is in progress until ncclCommGetAsyncError says otherwise", comm->pending);
}

void require_idle(const char *call, const struct comm *comm) {
    require_settled(call, comm);
    REQUIRE(!comm->finalized, call, "the communicator is used after ncclCommFinalize");
}

static void require_no_group(const char *call) { REQUIRE(!in_group(), call, "wrong order: this thread has an open group"); }

ncclResult_t begin(const char *call, struct comm *comm, bool (*finish)(struct comm *)) {
    comm->pending = call;
    comm->finish = finish;
    comm->caller = this_thread();
    comm->polled = false;
    if (!comm->blocking) return ncclInProgress;
    while (!finish(comm)) nap();
    comm->pending = NULL;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t *state) {
    ENTER(__func__, handle);
    REQUIRE(!comm->pending || comm->caller == this_thread(), __func__, "wrong thread: %s is in progress on another", comm->pending);
    if (comm->pending && comm->polled && comm->finish(comm)) comm->pending = NULL;
    comm->polled = true;
    *state = comm->pending ? ncclInProgress : ncclSuccess;
    if (!comm->pending && comm->in_flight && fault("remote-error")) {
        last_error = "the double was told to lose a peer";
        *state = ncclRemoteError;
    }
    return ncclSuccess;
}

// blocks checks a config as NCCL 2.18 laid it out, and returns whether calls are to block.
static bool blocks(const char *call, const ncclConfig_t *config, bool otherwise) {
    if (config) {
        const size_t least = offsetof(ncclConfig_t, commName);
        REQUIRE(config->size >= least && config->size <= sizeof *config && config->size % 8 == 0, call, "the config's size is %zu", config->size);
        REQUIRE(config->magic == NCCL_API_MAGIC, call, "the config's magic is %#x", config->magic);
        // A later version promises fields that a short config does not have.
        unsigned newest = config->size == sizeof *config ? NCCL_VERSION_CODE : NCCL_VERSION(2, 26, 99);
        REQUIRE(config->version >= NCCL_VERSION(2, 18, 0) && config->version <= newest, call, "the config's version is %u, with a size of %zu", config->version, config->size);
        const int unset = NCCL_CONFIG_UNDEF_INT;
        REQUIRE(config->blocking == unset || config->blocking == 0 || config->blocking == 1, call, "the config's blocking is %d", config->blocking);
        REQUIRE((config->minCTAs == unset || config->minCTAs > 0) && (config->maxCTAs == unset || config->maxCTAs > 0), call, "the config's CTA limits are neither positive nor INT_MIN, which means unset");
        REQUIRE(config->splitShare == unset || config->splitShare == 0 || config->splitShare == 1, call, "the config's splitShare is %d", config->splitShare);
        REQUIRE(!config->netName || *config->netName, call, "the config's netName is empty");
        if (config->blocking != unset) otherwise = config->blocking;
    }
    return setting("NCCL_COMM_BLOCKING", otherwise);
}

static struct comm *new_comm(struct context *context, bool blocking) {
    struct comm *comm = allocate(sizeof *comm);
    comm->context = context;
    comm->blocking = blocking;
    context->communicators++;
    counters.communicators++;
    counters.started++;
    return comm;
}

static void join(const char *call, struct comm *comm, uint64_t name, int rank, int size) {
    comm->name = name;
    comm->rank = rank;
    comm->size = size;
    fabric_join(call, &comm->fabric, name, rank, size, comm->context->gpu);
}

static void end(const char *call, struct comm *comm) {
    if (comm->child) end(call, comm->child);
    if (comm->batch) comm->batch->stream->unlaunched--;
    free(comm->batch);
    if (comm->size) fabric_leave(&comm->fabric);
    comm->ended_by = call;
    comm->context->communicators--;
    counters.communicators--;
}

static bool finish_init(struct comm *comm) { return !fault("init-stalls") && fabric_complete(comm->pending, &comm->fabric, comm->rank); }

static ncclResult_t init(const char *call, ncclComm_t *out, int size, ncclUniqueId id, int rank, const ncclConfig_t *config) {
    while (fault("init-hangs")) pause();
    LOCKED;
    require_no_group(call);
    uint64_t name;
    memcpy(&name, &id, sizeof name);
    ncclUniqueId whole = id_named(name);
    REQUIRE(memcmp(&id, &whole, sizeof id) == 0, call, "the id is not from ncclGetUniqueId, or was not passed by value");
    REQUIRE(rank >= 0 && rank < size && size <= MAX_RANKS, call, "rank %d of %d, where the double allows %d", rank, size, MAX_RANKS);
    if (getenv("NCCL_DEBUG")) printf("NCCL INFO rank %d of %d starts\n", rank, size); // and nothing flushes it
    if (fault("init-fails")) {
        leak_group(); // as the real library does
        *out = new_handle(COMMUNICATOR, new_comm(current(call), false)); // which is the caller's to abort
        last_error = "the double was told to fail";
        return ncclUnhandledCudaError;
    }
    struct comm *comm = new_comm(current(call), blocks(call, config, true));
    join(call, comm, name, rank, size);
    *out = new_handle(COMMUNICATOR, comm);
    return begin(call, comm, finish_init);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out, int size, ncclUniqueId id, int rank, ncclConfig_t *config) {
    return init(__func__, out, size, id, rank, config);
}

ncclResult_t ncclCommInitRank(ncclComm_t *out, int size, ncclUniqueId id, int rank) { return init(__func__, out, size, id, rank, NULL); }

static bool finish_split(struct comm *parent) {
    struct comm *child = parent->child;
    if (!child || !child->size) {
        const struct member *members = parent->fabric.board->members;
        for (int r = 0; r < parent->size; r++)
            if (members[r].splits < parent->splits) return false;
        if (!child) return true;
        int turn = parent->splits % 2, rank = 0, size = 0;
        int color = members[parent->rank].split[turn].color, key = members[parent->rank].split[turn].key;
        for (int r = 0; r < parent->size; r++) {
            if (members[r].split[turn].color != color) continue;
            int other = members[r].split[turn].key;
            size++;
            rank += other < key || (other == key && r < parent->rank);
        }
        join(parent->pending, child, mix(mix(parent->name, parent->splits), color), rank, size);
    }
    if (!fabric_complete(parent->pending, &child->fabric, child->rank)) return false;
    *parent->child_out = new_handle(COMMUNICATOR, child);
    parent->child = NULL;
    return true;
}

ncclResult_t ncclCommSplit(ncclComm_t handle, int color, int key, ncclComm_t *out, ncclConfig_t *config) {
    ENTER(__func__, handle);
    require_idle(__func__, comm);
    require_no_group(__func__);
    require_current(__func__, comm->context, "communicator");
    REQUIRE(!comm->in_flight, __func__, "wrong order: the communicator has unfinished work");
    REQUIRE(color >= NCCL_SPLIT_NOCOLOR, __func__, "the color is %d", color);
    REQUIRE(color != NCCL_SPLIT_NOCOLOR || !fault("init-fails"), __func__, "a split that fails crashes a rank with no color");
    bool blocking = blocks(__func__, config, comm->blocking);
    if (color != NCCL_SPLIT_NOCOLOR) comm->child = new_comm(comm->context, blocking);
    comm->child_out = out;
    *out = NCCL_COMM_NULL;
    struct member *me = &comm->fabric.board->members[comm->rank];
    int turn = ++comm->splits % 2;
    me->split[turn].color = color;
    me->split[turn].key = key;
    me->splits = comm->splits;
    return begin(__func__, comm, finish_split);
}

static bool finish_work(struct comm *comm) {
    if (comm->in_flight) run_context(comm->context);
    return !comm->in_flight;
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
    ENTER(__func__, handle);
    require_idle(__func__, comm);
    require_no_group(__func__);
    comm->finalized = true;
    return begin(__func__, comm, finish_work);
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
    if (!handle) return ncclSuccess;
    ENTER(__func__, handle);
    require_settled(__func__, comm);
    require_no_group(__func__);
    REQUIRE(comm->finalized || comm->blocking, __func__, "wrong order: without ncclCommFinalize first, it may block");
    while (!finish_work(comm)) nap();
    end(__func__, comm);
    await_context(__func__, comm->context);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
    if (!handle) return ncclSuccess;
    ENTER(__func__, handle);
    REQUIRE(!comm->group, __func__, "wrong order: the communicator is in an open group");
    spoil(comm);
    end(__func__, comm);
    await_context(__func__, comm->context);
    return ncclSuccess;
}

ncclResult_t ncclCommCount(const ncclComm_t handle, int *size) {
    ENTER(__func__, handle);
    require_idle(__func__, comm);
    *size = comm->size;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(const ncclComm_t handle, int *rank) {
    ENTER(__func__, handle);
    require_idle(__func__, comm);
    *rank = comm->rank;
    return ncclSuccess;
}
