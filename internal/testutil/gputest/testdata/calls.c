// NCCL's data calls: their arguments, their groups, and their way onto a stream.
#include "double.h"

#include <stdlib.h>
#include <string.h>

const char *const operation_names[] = {
    [ALL_REDUCE] = "ncclAllReduce", [REDUCE] = "ncclReduce", [BROADCAST] = "ncclBroadcast", [ALL_GATHER] = "ncclAllGather",
    [REDUCE_SCATTER] = "ncclReduceScatter", [SEND] = "ncclSend", [RECV] = "ncclRecv",
};

static _Thread_local struct {
    int depth;
    struct comm *comms;
} group;

bool in_group(void) { return group.depth > 0; }

void leak_group(void) { group.depth++; }

const void *this_thread(void) { return &group; }

static bool finish_launch(struct comm *comm) {
    struct batch *b = comm->batch;
    comm->batch = NULL;
    if (b->collectives) b->round = ++comm->rounds;
    b->stream->unlaunched--;
    struct batch **last = &comm->context->kernels;
    while (*last) last = &(*last)->next_kernel;
    *last = b;
    comm->in_flight++;
    counters.launches++;
    enqueue(b->stream, &b->work);
    return true;
}

// As under CUDA's lazy loading, a kernel's first launch waits for all that runs.
static void load(const char *call, struct context *context, const struct signature *s) {
    uint8_t *loaded = &context->loaded[s->operation][s->type][s->op];
    if (!*loaded) await_context(call, context);
    *loaded = true;
}

static ncclResult_t launch(const char *call, struct comm *comm) {
    struct batch *b = comm->batch;
    int unmatched = 0;
    for (struct call *c = b->calls; c < b->calls + b->n; c++)
        if (c->peer == comm->rank) unmatched += c->signature.operation == SEND ? 1 : -1;
    REQUIRE(unmatched == 0, call, "a send to self and its receive must be in one group");
    for (struct call *c = b->calls; c < b->calls + b->n; c++) load(call, comm->context, &c->signature);
    b->stream->unlaunched++;
    return begin(call, comm, finish_launch);
}

ncclResult_t ncclGroupStart(void) {
    group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    REQUIRE(in_group(), __func__, "wrong thread or order: this thread has no open group");
    if (--group.depth > 0) return ncclSuccess;
    LOCKED;
    ncclResult_t result = ncclSuccess;
    for (struct comm *comm; (comm = group.comms);) {
        group.comms = comm->next_in_group;
        comm->group = NULL;
        require_current(__func__, comm->context, "communicator");
        if (launch(__func__, comm) == ncclInProgress) result = ncclInProgress;
    }
    return result;
}

static void require_type(const char *call, ncclDataType_t type) { REQUIRE(size_of(type), call, "the double has no type %d", type); }

static struct custom_op *custom_op(const char *call, struct comm *comm, ncclRedOp_t op) {
    unsigned i = (unsigned)op - ncclNumOps;
    REQUIRE(i < MAX_CUSTOM_OPS && comm->custom[i].live, call, "%d is not an op of this communicator", op);
    return &comm->custom[i];
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t type, ncclScalarResidence_t residence, ncclComm_t handle) {
    ENTER(__func__, handle);
    require_idle(__func__, comm);
    require_type(__func__, type);
    REQUIRE(residence == ncclScalarHostImmediate, __func__, "the double takes scalars only from the host");
    int i = 0;
    while (i < MAX_CUSTOM_OPS && comm->custom[i].live) i++;
    REQUIRE(i < MAX_CUSTOM_OPS, __func__, "%d ops have not been destroyed", MAX_CUSTOM_OPS);
    comm->custom[i] = (struct custom_op){true, type, 0};
    memcpy(&comm->custom[i].scalar, scalar, size_of(type));
    *op = ncclNumOps + i;
    return ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t handle) {
    ENTER(__func__, handle);
    custom_op(__func__, comm, op)->live = false;
    return ncclSuccess;
}

static void resolve_op(const char *call, struct comm *comm, struct call *c) {
    struct signature *s = &c->signature;
    if (s->op == ncclAvg && is_float(s->type)) {
        c->premultiplied = true;
        c->scalar = reciprocal(s->type, comm->size);
    } else if ((unsigned)s->op >= ncclNumOps) {
        struct custom_op *op = custom_op(call, comm, s->op);
        REQUIRE((int)op->type == s->type, call, "the op was made for type %d, not %d", op->type, s->type);
        c->premultiplied = true;
        c->scalar = op->scalar;
        s->op = ncclNumOps;
    }
}

static void measure_buffers(const char *call, const struct comm *comm, struct call *c) {
    const struct signature *s = &c->signature;
    REQUIRE(s->count < (uint64_t)1 << 48, call, "the count is %lu", s->count);
    size_t element = size_of(s->type), n = s->count * element;
    uintptr_t in_place = c->recv; // the only send that may overlap recv
    c->send_bytes = c->recv_bytes = n;
    switch (s->operation) {
    case REDUCE: c->recv_bytes *= comm->rank == s->root; break;
    case BROADCAST: c->send_bytes *= comm->rank == s->root; break;
    case ALL_GATHER: c->recv_bytes *= comm->size, in_place += comm->rank * n; break;
    case REDUCE_SCATTER: c->send_bytes *= comm->size, in_place -= comm->rank * n; break;
    case SEND: c->recv_bytes = 0; break;
    case RECV: c->send_bytes = 0; break;
    }
    bytes_at(call, comm->context, c->send, c->send_bytes);
    bytes_at(call, comm->context, c->recv, c->recv_bytes);
    REQUIRE((!c->send_bytes || c->send % element == 0) && (!c->recv_bytes || c->recv % element == 0), call, "a buffer is not aligned for its type");
    REQUIRE(c->send == in_place || !overlap(c->send, c->send_bytes, c->recv, c->recv_bytes), call, "the buffers overlap, and are not in place");
}

// Before NCCL 2.29.7, a lone rank's multiplication gives each of up to 32 blocks a
// share that is rounded down to an element and then up to 16 bytes, and misses the rest.
static void drop_tail(struct call *c) {
    size_t element = size_of(c->signature.type), blocks = (c->send_bytes + 16383) / 16384;
    if (blocks > 32) blocks = 32;
    size_t covered = (c->signature.count / blocks * element + 15) / 16 * 16 * blocks;
    if (covered < c->send_bytes) c->send_bytes = c->recv_bytes = covered;
}

// submit takes a message's peer in the signature's root.
static ncclResult_t submit(struct signature s, const void *send, void *recv, ncclComm_t handle, cudaStream_t stream_handle) {
    const char *call = operation_names[s.operation];
    ENTER(call, handle);
    require_idle(call, comm);
    require_current(call, comm->context, "communicator");
    struct stream *stream = stream_of(call, stream_handle);
    require_type(call, s.type);
    REQUIRE(s.root >= 0 && s.root < comm->size, call, "there is no rank %d among %d", s.root, comm->size);
    bool message = s.operation == SEND || s.operation == RECV;
    struct call c = {.signature = s, .send = (uintptr_t)send, .recv = (uintptr_t)recv, .peer = message ? s.root : -1};
    resolve_op(call, comm, &c);
    measure_buffers(call, comm, &c);
    if (s.count == 0 && !message) return ncclSuccess;
    if (comm->size == 1 && c.premultiplied) drop_tail(&c);

    struct batch *b = comm->batch;
    if (!b) {
        b = allocate(sizeof *b);
        *b = (struct batch){.work.step = step_batch, .comm = comm, .stream = stream};
    }
    REQUIRE(b->stream == stream, call, "the double takes one stream for a communicator in a group");
    b = comm->batch = realloc(b, sizeof *b + (b->n + 1) * sizeof c);
    REQUIRE(b, call, "the host has no memory");
    b->calls[b->n++] = c;
    b->collectives += !message;
    if (!in_group()) return launch(call, comm);
    if (!comm->group) {
        comm->group = this_thread();
        comm->next_in_group = group.comms;
        group.comms = comm;
    }
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *send, void *recv, size_t n, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return submit((struct signature){n, ALL_REDUCE, type, op, 0}, send, recv, comm, stream);
}

ncclResult_t ncclReduce(const void *send, void *recv, size_t n, ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    return submit((struct signature){n, REDUCE, type, op, root}, send, recv, comm, stream);
}

ncclResult_t ncclBroadcast(const void *send, void *recv, size_t n, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
    return submit((struct signature){n, BROADCAST, type, 0, root}, send, recv, comm, stream);
}

ncclResult_t ncclAllGather(const void *send, void *recv, size_t n, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream) {
    return submit((struct signature){n, ALL_GATHER, type, 0, 0}, send, recv, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *send, void *recv, size_t n, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return submit((struct signature){n, REDUCE_SCATTER, type, op, 0}, send, recv, comm, stream);
}

ncclResult_t ncclSend(const void *send, size_t n, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
    return submit((struct signature){n, SEND, type, 0, peer}, send, NULL, comm, stream);
}

ncclResult_t ncclRecv(void *recv, size_t n, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
    return submit((struct signature){n, RECV, type, 0, peer}, NULL, recv, comm, stream);
}
