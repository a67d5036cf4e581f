// A strict stand-in for the CUDA driver and NCCL, in one library. Package gputest
// describes it. One lock guards all of its state, and no work runs except inside a call.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
#include <cuda.h>
#include <nccl.h>
#pragma GCC visibility pop

enum { MAX_GPUS = 16, MAX_RANKS = 32 };

// core.c

// violation reports a broken rule and ends the process.
_Noreturn void violation(const char *call, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define REQUIRE(holds, ...) ((holds) ? (void)0 : violation(__VA_ARGS__))

int lock(void);
void unlock(int *guard);
// LOCKED holds the lock to the end of the block, and counts a call.
#define LOCKED __attribute__((cleanup(unlock))) int guard = (lock(), counters.calls++)
// nap lets go of the lock for a moment, and napping returns for how many seconds it has since *start.
void nap(void);
double napping(double *start);

void *allocate(size_t bytes); // zeroed
bool fault(const char *name);
long setting(const char *name, long otherwise);

// A handle is never reused, and its object never freed, so that every stale one is noticed.
enum kind { STREAM = 1, EVENT, COMMUNICATOR };
void *new_handle(enum kind kind, void *object);
void *object_of(const char *call, enum kind kind, const void *handle); // needs no lock

// The layout of gputest.Counters.
struct counters {
    struct { int64_t calls, bytes; } to_device, to_host, on_device;
    int64_t launches, allocations, streams, events, communicators;
    int64_t allocated, started, calls, waits;
};
extern struct counters counters;

// device.c

struct context {
    int gpu; // in the machine's numbering, whatever is visible
    int retained, communicators;
    size_t used;
    struct stream *streams, *default_stream;
    struct batch *kernels;     // those that are launched and unfinished, in the order of their launch
    uint8_t loaded[8][16][8]; // by operation, type and op
};
int bus_of(int gpu);
struct context *current(const char *call);
size_t memory_left(const struct context *context);
void require_current(const char *call, const struct context *owner, const char *what);

// memory.c

// bytes_at returns where a range of the context's memory, or of page-locked memory, really is.
char *bytes_at(const char *call, const struct context *context, uintptr_t address, size_t n);
void free_memory_of(struct context *context);
static inline bool overlap(uintptr_t a, size_t na, uintptr_t b, size_t nb) { return na && nb && a < b + nb && b < a + na; }

// stream.c

// Work is the head of a larger allocation, which is freed once step returns true.
struct work {
    struct work *next;
    bool (*step)(struct work *);
};
struct stream {
    struct context *context;
    struct stream *next;
    struct work *head, *tail;
    uint64_t queued, finished;
    int unlaunched; // NCCL calls that have returned and are not queued yet
    bool fresh, destroyed;
};
struct stream *stream_of(const char *call, CUstream handle);
void enqueue(struct stream *stream, struct work *work);
void run_context(struct context *context);
// await_stream and await_context are the waits that the real driver hides in other calls.
void await_stream(const char *call, struct stream *stream);
void await_context(const char *call, struct context *context);
void destroy_streams_of(struct context *context);

// fabric.c: what the ranks of a communicator share, which is one file.

// A slot holds one message. Its writer raises posted once the bytes are in the file.
struct slot {
    _Atomic uint64_t posted, taken;
    uint64_t offset, capacity;
};
struct member {
    atomic_bool present;
    int bus;
    char host[64];
    _Atomic uint64_t splits;
    struct { int color, key; } split[2];
    // Two are enough: a rank posts round k+2 only after all have posted k+1, and so have read k.
    struct slot collective[2];
    struct slot to[MAX_RANKS];
};
struct board {
    atomic_int size, joined;
    _Atomic uint64_t end;
    struct member members[MAX_RANKS];
};
struct fabric {
    int file;
    struct board *board;
};
void fabric_join(const char *call, struct fabric *f, uint64_t name, int rank, int size, int gpu);
bool fabric_complete(const char *call, const struct fabric *f, int rank);
void fabric_leave(struct fabric *f);
void slot_reserve(struct fabric *f, struct slot *slot, size_t n);
void slot_write(struct fabric *f, const struct slot *slot, size_t at, const void *src, size_t n);
void slot_read(struct fabric *f, const struct slot *slot, size_t at, void *dst, size_t n);

// comm.c

enum { MAX_CUSTOM_OPS = 64 };
struct comm {
    atomic_bool busy;
    struct context *context;
    struct fabric fabric;
    uint64_t name, rounds, splits;
    int rank, size;
    bool blocking, finalized;
    const char *ended_by;

    // The call in progress, which is over once finish returns true.
    const char *pending;
    bool (*finish)(struct comm *);
    const void *caller; // the thread
    bool polled;
    struct comm *child;
    ncclComm_t *child_out;

    const void *group; // of the thread whose open group holds calls on it
    struct comm *next_in_group;
    struct batch *batch; // calls that are not on their stream yet
    int in_flight;       // batches that are

    struct custom_op { bool live; ncclDataType_t type; uint64_t scalar; } custom[MAX_CUSTOM_OPS];
};
struct comm *enter(const char *call, ncclComm_t handle);
void leave(struct comm **comm);
// ENTER declares comm, and holds it and the lock to the end of the block.
#define ENTER(call, handle) __attribute__((cleanup(leave))) struct comm *comm = enter(call, handle)
void require_idle(const char *call, const struct comm *comm);
// begin starts a call that finish ends: at once on a blocking communicator, and otherwise when polled.
ncclResult_t begin(const char *call, struct comm *comm, bool (*finish)(struct comm *));

// calls.c

enum operation { ALL_REDUCE, REDUCE, BROADCAST, ALL_GATHER, REDUCE_SCATTER, SEND, RECV };
extern const char *const operation_names[];

// A signature is what the ranks must agree on. It has no padding.
struct signature {
    uint64_t count;
    int32_t operation, type, op, root; // every PreMulSum has the op ncclNumOps
};
struct call {
    struct signature signature;
    uintptr_t send, recv;
    size_t send_bytes, recv_bytes; // 0 where this rank has no such buffer
    int peer;
    bool premultiplied, done;
    uint64_t scalar, ticket; // ticket: the number of a posted send
};
// A batch is one group's calls on one communicator. They all make progress together.
struct batch {
    struct work work;
    struct batch *next_kernel;
    struct comm *comm;
    struct stream *stream;
    int n, collectives;
    bool posted, collected;
    uint64_t round; // among the batches with collectives
    struct call calls[];
};
bool in_group(void);
void leak_group(void);
const void *this_thread(void);

// transfer.c

bool step_batch(struct work *work);
// spoil lets the peers of an aborted communicator's running kernel end theirs, with garbage.
void spoil(struct comm *comm);

// arithmetic.c

size_t size_of(ncclDataType_t type);
bool is_float(ncclDataType_t type);
void combine(ncclDataType_t type, ncclRedOp_t op, void *into, const void *from, size_t n);
void multiply(ncclDataType_t type, void *xs, uint64_t scalar, size_t n);
void divide(ncclDataType_t type, void *xs, int divisor, size_t n); // integers only
uint64_t reciprocal(ncclDataType_t type, int n);                   // floats only
