// Device memory, page-locked memory, and copies.
#include "double.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { GARBAGE = 0xdb, ALIGNMENT = 256 };

// Device addresses come from a range that the host cannot touch, and are never reused.
static const size_t space_size = (size_t)1 << 38;
static uintptr_t space, space_used;

static struct block {
    struct block *next;
    struct context *context;
    uintptr_t address; // equals bytes for page-locked memory
    size_t size;
    char *bytes;
} *blocks;

static bool on_device(uintptr_t address) { return space && address - space < space_size; }

static struct block **block_at(uintptr_t address) {
    struct block **b = &blocks;
    while (*b && address - (*b)->address >= (*b)->size) b = &(*b)->next;
    return b;
}

char *bytes_at(const char *call, const struct context *context, uintptr_t address, size_t n) {
    if (n == 0) return NULL;
    struct block *b = *block_at(address);
    REQUIRE(b, call, "%#lx is %s", address, on_device(address) ? "freed, or outside every allocation" : "not device memory");
    REQUIRE(!on_device(address) || b->context == context, call, "wrong context: the memory is GPU %d's, not GPU %d's", b->context->gpu, context->gpu);
    size_t offset = address - b->address;
    REQUIRE(n <= b->size - offset, call, "%zu bytes at offset %zu overrun an allocation of %zu", n, offset, b->size);
    return b->bytes + offset;
}

static struct block *new_block(struct context *context, size_t size) {
    char *bytes = malloc(size);
    if (!bytes) return NULL;
    struct block *b = allocate(sizeof *b);
    *b = (struct block){blocks, context, (uintptr_t)bytes, size, memset(bytes, GARBAGE, size)};
    counters.allocations++;
    return blocks = b;
}

static void drop(struct block **link) {
    struct block *b = *link;
    *link = b->next;
    if (on_device(b->address)) b->context->used -= b->size;
    counters.allocations--;
    free(b->bytes);
    free(b);
}

void free_memory_of(struct context *context) {
    for (struct block **b = &blocks; *b;) {
        if ((*b)->context == context) drop(b);
        else b = &(*b)->next;
    }
}

CUresult cuMemAlloc(CUdeviceptr *out, size_t size) {
    LOCKED;
    struct context *context = current(__func__);
    if (size == 0) return CUDA_ERROR_INVALID_VALUE;
    if (size > memory_left(context)) return CUDA_ERROR_OUT_OF_MEMORY;
    if (!space) space = (uintptr_t)mmap(NULL, space_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE((void *)space != MAP_FAILED && space_used + size < space_size, __func__, "the double has no addresses left");
    struct block *b = new_block(context, size);
    if (!b) return CUDA_ERROR_OUT_OF_MEMORY;
    *out = b->address = space + space_used;
    space_used += (size / ALIGNMENT + 2) * ALIGNMENT; // with a gap, so that no range runs on into the next block
    context->used += size;
    counters.allocated++;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **out, size_t size, unsigned flags) {
    LOCKED;
    struct context *context = current(__func__);
    if (size == 0 || flags > 7) return CUDA_ERROR_INVALID_VALUE;
    struct block *b = new_block(context, size);
    if (!b) return CUDA_ERROR_OUT_OF_MEMORY;
    *out = b->bytes;
    return CUDA_SUCCESS;
}

static CUresult release(const char *call, uintptr_t address, bool device) {
    LOCKED;
    await_context(call, current(call));
    struct block **b = block_at(address);
    REQUIRE(*b && (*b)->address == address && on_device(address) == device, call, "%#lx is not the start of a live allocation of that kind", address);
    if (device) require_current(call, (*b)->context, "memory");
    drop(b);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) { return release(__func__, address, true); }

CUresult cuMemFreeHost(void *address) { return release(__func__, (uintptr_t)address, false); }

// A side of a copy is looked up when the copy is queued and again when it runs, in case it was freed in between.
struct side {
    uintptr_t address;
    bool pageable;
};
struct copy {
    struct work work;
    const char *call;
    struct context *context;
    struct side dst, src;
    size_t n;
    int fill; // the byte to set, or -1 to copy
};

static char *locate(const struct copy *c, struct side side) {
    return side.pageable ? (char *)side.address : bytes_at(c->call, c->context, side.address, c->n);
}

static bool step_copy(struct work *work) {
    struct copy *c = (struct copy *)work;
    if (c->fill >= 0) memset(locate(c, c->dst), c->fill, c->n);
    else memcpy(locate(c, c->dst), locate(c, c->src), c->n);
    return true;
}

static struct side device_side(const char *call, CUdeviceptr address, size_t n) {
    REQUIRE(n == 0 || on_device(address), call, "%#llx is not device memory", address);
    return (struct side){address, false};
}

static struct side host_side(const char *call, const void *p, size_t n) {
    uintptr_t address = (uintptr_t)p;
    REQUIRE(n == 0 || (p && !on_device(address)), call, "%p is not host memory", p);
    return (struct side){address, !*block_at(address)};
}

static CUresult queue_copy(const char *call, struct side dst, struct side src, size_t n, int fill, CUstream handle) {
    struct stream *stream = stream_of(call, handle);
    if (n == 0) return CUDA_SUCCESS;
    struct copy *c = allocate(sizeof *c);
    *c = (struct copy){{.step = step_copy}, call, stream->context, dst, src, n, fill};
    locate(c, dst);
    if (fill < 0) {
        locate(c, src);
        REQUIRE(!overlap(dst.address, n, src.address, n), call, "the ranges overlap");
    }
    if (dst.pageable || src.pageable) await_stream(call, stream);
    enqueue(stream, &c->work);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dst, const void *src, size_t n, CUstream stream) {
    LOCKED;
    counters.to_device.calls++;
    counters.to_device.bytes += n;
    return queue_copy(__func__, device_side(__func__, dst, n), host_side(__func__, src, n), n, -1, stream);
}

CUresult cuMemcpyDtoHAsync(void *dst, CUdeviceptr src, size_t n, CUstream stream) {
    LOCKED;
    counters.to_host.calls++;
    counters.to_host.bytes += n;
    return queue_copy(__func__, host_side(__func__, dst, n), device_side(__func__, src, n), n, -1, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dst, CUdeviceptr src, size_t n, CUstream stream) {
    LOCKED;
    counters.on_device.calls++;
    counters.on_device.bytes += n;
    return queue_copy(__func__, device_side(__func__, dst, n), device_side(__func__, src, n), n, -1, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t n, CUstream stream) {
    LOCKED;
    return queue_copy(__func__, device_side(__func__, dst, n), (struct side){0}, n, value, stream);
}
