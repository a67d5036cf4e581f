// Streams and events. Work runs only when it is polled, and as little as the poll needs.
#include "double.h"

#include <stdlib.h>

// A mark is reached when its stream has finished that much work.
struct mark {
    struct stream *stream; // NULL for an event that was never recorded
    uint64_t position;
};
struct event {
    struct context *context;
    struct mark mark;
    bool destroyed;
};

static struct stream *new_stream(struct context *context) {
    struct stream *s = allocate(sizeof *s);
    s->context = context;
    s->next = context->streams;
    return context->streams = s;
}

struct stream *stream_of(const char *call, CUstream handle) {
    struct stream *s;
    REQUIRE(handle != CU_STREAM_PER_THREAD, call, "the per-thread stream holds none of another thread's work");
    if (!handle || handle == CU_STREAM_LEGACY) {
        struct context *context = current(call);
        if (!context->default_stream) context->default_stream = new_stream(context);
        s = context->default_stream;
    } else {
        s = object_of(call, STREAM, handle);
    }
    REQUIRE(!s->destroyed, call, "the stream has been destroyed");
    require_current(call, s->context, "stream");
    REQUIRE(!s->unlaunched, call, "wrong order: an NCCL call on this stream is not queued until ncclCommGetAsyncError stops saying ncclInProgress");
    return s;
}

void enqueue(struct stream *s, struct work *work) {
    *(s->head ? &s->tail->next : &s->head) = work;
    s->tail = work;
    s->queued++;
    s->fresh = true;
}

static struct mark end_of(struct stream *s) { return (struct mark){s, s->queued}; }

static bool reached(struct mark m) { return !m.stream || m.stream->finished >= m.position; }

static bool run_to(struct mark m) {
    struct stream *s = m.stream;
    while (!reached(m) && s->head->step(s->head)) {
        struct work *done = s->head;
        s->head = done->next;
        s->finished++;
        free(done);
    }
    return reached(m);
}

void run_context(struct context *context) {
    for (struct stream **link = &context->streams; *link;) {
        struct stream *s = *link;
        if (run_to(end_of(s)) && s->destroyed) *link = s->next;
        else link = &s->next;
    }
}

// advance leaves other streams alone unless m is held up, so that a missing wait shows as a wrong result.
static bool advance(struct mark m) {
    if (!run_to(m)) run_context(m.stream->context);
    return reached(m);
}

// query never finds new work done at the first look.
static CUresult query(struct mark m) {
    if (reached(m)) return CUDA_SUCCESS;
    bool fresh = m.stream->fresh;
    m.stream->fresh = false;
    return !fresh && advance(m) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

void await_stream(const char *call, struct stream *s) {
    const int patience = setting("KOLO_DOUBLE_PATIENCE", 20);
    struct mark m = end_of(s);
    counters.waits += !reached(m);
    for (double start = 0; !advance(m);)
        REQUIRE(napping(&start) < patience, call, "blocked for %d s behind work that waits for other ranks, as it would be on a real GPU", patience);
}

void await_context(const char *call, struct context *context) {
    // A stream that leaves the list meanwhile keeps its link.
    for (struct stream *s = context->streams; s; s = s->next) await_stream(call, s);
}

void destroy_streams_of(struct context *context) {
    await_context("cuDevicePrimaryCtxRelease", context);
    for (struct stream *s = context->streams; s; s = s->next) {
        counters.streams -= !s->destroyed && s != context->default_stream;
        s->destroyed = true;
    }
    context->streams = context->default_stream = NULL;
}

CUresult cuStreamCreate(CUstream *out, unsigned flags) {
    LOCKED;
    REQUIRE(flags == CU_STREAM_NON_BLOCKING, __func__, "the double has only non-blocking streams");
    *out = new_handle(STREAM, new_stream(current(__func__)));
    counters.streams++;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream handle) {
    LOCKED;
    return query(end_of(stream_of(__func__, handle)));
}

CUresult cuStreamSynchronize(CUstream handle) {
    LOCKED;
    counters.waits++;
    for (struct mark m = end_of(stream_of(__func__, handle)); !advance(m);) nap();
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream handle) {
    LOCKED;
    object_of(__func__, STREAM, handle); // not the default one
    stream_of(__func__, handle)->destroyed = true;
    counters.streams--;
    return CUDA_SUCCESS;
}

static struct event *event_of(const char *call, CUevent handle) {
    struct event *e = object_of(call, EVENT, handle);
    REQUIRE(!e->destroyed, call, "the event has been destroyed");
    current(call);
    return e;
}

CUresult cuEventCreate(CUevent *out, unsigned flags) {
    LOCKED;
    if (flags > 7) return CUDA_ERROR_INVALID_VALUE;
    struct event *e = allocate(sizeof *e);
    e->context = current(__func__);
    *out = new_handle(EVENT, e);
    counters.events++;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    LOCKED;
    struct event *e = event_of(__func__, event);
    require_current(__func__, e->context, "event");
    e->mark = end_of(stream_of(__func__, stream));
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    LOCKED;
    return query(event_of(__func__, event)->mark);
}

CUresult cuEventDestroy(CUevent event) {
    LOCKED;
    event_of(__func__, event)->destroyed = true;
    counters.events--;
    return CUDA_SUCCESS;
}

struct wait {
    struct work work;
    struct mark mark;
};

// A mark is older than the wait for it, so the recursion ends.
static bool step_wait(struct work *work) { return run_to(((struct wait *)work)->mark); }

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    LOCKED;
    if (flags) return CUDA_ERROR_INVALID_VALUE;
    struct wait *w = allocate(sizeof *w);
    *w = (struct wait){{.step = step_wait}, event_of(__func__, event)->mark};
    enqueue(stream_of(__func__, stream), &w->work);
    return CUDA_SUCCESS;
}

// A hold is a kernel of the program's own, which runs until the test lets it go.
static atomic_bool held;

static bool step_hold(struct work *work) { return !held; }

__attribute__((visibility("default"))) void doubleHold(CUstream stream) {
    LOCKED;
    struct work *w = allocate(sizeof *w);
    w->step = step_hold;
    held = true;
    enqueue(stream_of(__func__, stream), w);
}

__attribute__((visibility("default"))) void doubleLetGo(void) { held = false; }
