// What a batch does once its stream reaches it. With a peer absent or dead, it stays unfinished.
#include "double.h"

#include <stdio.h>
#include <string.h>

enum { CHUNK = 64 << 10 };
static _Alignas(8) char scratch[CHUNK];

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static bool is_collective(const struct call *c) { return c->peer < 0; }

static char *send_bytes(const struct comm *comm, const struct call *c) {
    return bytes_at(operation_names[c->signature.operation], comm->context, c->send, c->send_bytes);
}

static char *recv_bytes(const struct comm *comm, const struct call *c) {
    return bytes_at(operation_names[c->signature.operation], comm->context, c->recv, c->recv_bytes);
}

// A rank's post is the number of its collectives, and then each one's signature
// and room for its input. So ranks that agree have the same layout.
static size_t room(const struct call *c) { return c->signature.operation == BROADCAST ? c->recv_bytes : c->send_bytes; }

static struct slot *post_of(const struct batch *b, int rank) { return &b->comm->fabric.board->members[rank].collective[b->round % 2]; }

static void write_input(struct comm *comm, const struct call *c, struct slot *slot, size_t at) {
    const char *input = send_bytes(comm, c);
    if (!c->premultiplied) {
        slot_write(&comm->fabric, slot, at, input, c->send_bytes);
        return;
    }
    for (size_t done = 0; done < c->send_bytes; done += CHUNK) {
        size_t n = least(CHUNK, c->send_bytes - done);
        multiply(c->signature.type, memcpy(scratch, input + done, n), c->scalar, n / size_of(c->signature.type));
        slot_write(&comm->fabric, slot, at + done, scratch, n);
    }
}

static void post(struct batch *b) {
    struct fabric *f = &b->comm->fabric;
    struct slot *slot = post_of(b, b->comm->rank);
    size_t total = sizeof b->collectives, at = total;
    for (struct call *c = b->calls; c < b->calls + b->n; c++)
        if (is_collective(c)) total += sizeof c->signature + room(c);
    slot_reserve(f, slot, total);
    slot_write(f, slot, 0, &b->collectives, sizeof b->collectives);
    for (struct call *c = b->calls; c < b->calls + b->n; c++) {
        if (!is_collective(c)) continue;
        slot_write(f, slot, at, &c->signature, sizeof c->signature);
        write_input(b->comm, c, slot, at + sizeof c->signature);
        at += sizeof c->signature + room(c);
    }
    slot->posted = b->round;
}

static const char *in_words(char text[static 128], const struct signature *s) {
    snprintf(text, 128, "%s(count %lu, type %d, op %d, root %d)", operation_names[s->operation], s->count, s->type, s->op, s->root);
    return text;
}

static void require_same(struct batch *b, const struct signature *mine, size_t at) {
    for (int r = 0; r < b->comm->size; r++) {
        struct signature theirs;
        char one[128], other[128];
        slot_read(&b->comm->fabric, post_of(b, r), at, &theirs, sizeof theirs);
        REQUIRE(memcmp(mine, &theirs, sizeof theirs) == 0, operation_names[mine->operation], "ranks differ: rank %d issued %s, and rank %d %s",
                b->comm->rank, in_words(one, mine), r, in_words(other, &theirs));
    }
}

// fold goes from the last rank to the first: NCCL does not promise rank order.
static void fold(struct batch *b, const struct call *c, size_t at) {
    struct comm *comm = b->comm;
    const struct signature *s = &c->signature;
    char *result = recv_bytes(comm, c);
    for (size_t done = 0; done < c->recv_bytes; done += CHUNK) {
        size_t n = least(CHUNK, c->recv_bytes - done), count = n / size_of(s->type);
        slot_read(&comm->fabric, post_of(b, comm->size - 1), at + done, result + done, n);
        for (int r = comm->size - 2; r >= 0; r--) {
            slot_read(&comm->fabric, post_of(b, r), at + done, scratch, n);
            combine(s->type, s->op >= ncclAvg ? ncclSum : s->op, result + done, scratch, count);
        }
        if (s->op == ncclAvg && !is_float(s->type)) divide(s->type, result + done, comm->size, count);
    }
}

static void collect(struct batch *b, const struct call *c, size_t at) {
    struct comm *comm = b->comm;
    switch (c->signature.operation) {
    case BROADCAST:
        slot_read(&comm->fabric, post_of(b, c->signature.root), at, recv_bytes(comm, c), c->recv_bytes);
        break;
    case ALL_GATHER:
        for (int r = 0; r < comm->size; r++) slot_read(&comm->fabric, post_of(b, r), at, recv_bytes(comm, c) + r * c->send_bytes, c->send_bytes);
        break;
    case REDUCE_SCATTER:
        fold(b, c, at + comm->rank * c->recv_bytes);
        break;
    default:
        fold(b, c, at);
    }
}

static bool step_collectives(struct batch *b) {
    struct comm *comm = b->comm;
    if (!b->posted) post(b);
    b->posted = true;
    for (int r = 0; r < comm->size; r++)
        if (post_of(b, r)->posted != b->round) return false;
    for (int r = 0; r < comm->size; r++) {
        int theirs;
        slot_read(&comm->fabric, post_of(b, r), 0, &theirs, sizeof theirs);
        REQUIRE(theirs == b->collectives, "ncclGroupEnd", "ranks differ: rank %d grouped %d collectives, and rank %d %d", comm->rank, b->collectives, r, theirs);
    }
    size_t at = sizeof b->collectives;
    for (struct call *c = b->calls; c < b->calls + b->n; c++) {
        if (!is_collective(c)) continue;
        require_same(b, &c->signature, at);
        collect(b, c, at + sizeof c->signature);
        at += sizeof c->signature + room(c);
    }
    return true;
}

// A send is over only when it has been received: NCCL promises no buffering.
static bool step_send(struct comm *comm, struct call *c) {
    struct slot *slot = &comm->fabric.board->members[comm->rank].to[c->peer];
    if (!c->ticket) {
        if (slot->taken != slot->posted) return false;
        slot_reserve(&comm->fabric, slot, sizeof c->signature + c->send_bytes);
        slot_write(&comm->fabric, slot, 0, &c->signature, sizeof c->signature);
        write_input(comm, c, slot, sizeof c->signature);
        c->ticket = ++slot->posted;
    }
    return slot->taken >= c->ticket;
}

static bool step_recv(struct comm *comm, struct call *c) {
    struct slot *slot = &comm->fabric.board->members[c->peer].to[comm->rank];
    if (slot->taken == slot->posted) return false;
    struct signature sent;
    slot_read(&comm->fabric, slot, 0, &sent, sizeof sent);
    REQUIRE(sent.count == c->signature.count && sent.type == c->signature.type, "ncclRecv", "ranks differ: rank %d sent %lu of type %d, and rank %d expects %lu of type %d",
            c->peer, sent.count, sent.type, comm->rank, c->signature.count, c->signature.type);
    slot_read(&comm->fabric, slot, sizeof sent, recv_bytes(comm, c), c->recv_bytes);
    slot->taken++;
    return true;
}

static bool step_messages(struct batch *b) {
    uint32_t held_up[2] = {0}; // peers with an unfinished earlier receive, and send
    for (struct call *c = b->calls; c < b->calls + b->n; c++) {
        bool sends = c->signature.operation == SEND;
        if (is_collective(c) || c->done || held_up[sends] >> c->peer & 1) continue;
        c->done = sends ? step_send(b->comm, c) : step_recv(b->comm, c);
        if (!c->done) held_up[sends] |= 1u << c->peer;
    }
    return !held_up[0] && !held_up[1];
}

static bool run_batch(struct batch *b) {
    if (fault("remote-error") || fault("stalls")) return false;
    // Kernels run in the order of their launch, whatever their streams and communicators.
    for (struct batch *earlier = b->comm->context->kernels; earlier != b; earlier = earlier->next_kernel)
        if (!earlier->comm->ended_by) return false;
    if (b->collectives && !b->collected) b->collected = step_collectives(b);
    return step_messages(b) && (!b->collectives || b->collected);
}

bool step_batch(struct work *work) {
    struct batch *b = (struct batch *)work, **link = &b->comm->context->kernels;
    if (!b->comm->ended_by && !run_batch(b)) return false;
    while (*link != b) link = &(*link)->next_kernel;
    *link = b->next_kernel;
    b->comm->in_flight--;
    return true;
}

void spoil(struct comm *comm) {
    struct batch *b = comm->context->kernels;
    while (b && b->comm != comm) b = b->next_kernel;
    if (!b || b->posted) return;
    for (struct call *c = b->calls; c < b->calls + b->n; c++) {
        c->premultiplied = true;
        c->scalar = 0;
        if (c->signature.operation == SEND && !c->ticket) step_send(comm, c);
    }
    if (b->collectives) post(b);
}
