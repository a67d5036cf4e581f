// The driver's start, its GPUs and their primary contexts.
#include "double.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool started;
static int visible;
static struct context contexts[MAX_GPUS]; // by ordinal
static _Thread_local struct context *thread_context;

static const size_t gpu_memory = (size_t)16 << 30;

// gpu_named returns the GPU that an entry of CUDA_VISIBLE_DEVICES means, or -1.
static int gpu_named(const char *entry, int gpus) {
    char *end, uuid[64];
    long index = strtol(entry, &end, 10);
    if (end != entry) return index >= 0 && index < gpus ? index : -1;
    if (strncmp(entry, "GPU-", 4) != 0) return -1;
    int found = -1;
    for (int gpu = 0; gpu < gpus; gpu++) {
        snprintf(uuid, sizeof uuid, "GPU-%02x010203-0405-0607-0809-0a0b0c0d0e0f", 0xd0 + gpu);
        if (strncmp(uuid, entry, strlen(entry)) != 0) continue;
        if (found >= 0) return -1;
        found = gpu;
    }
    return found;
}

static void find_gpus(void) {
    int gpus = setting("KOLO_DOUBLE_GPUS", 1);
    REQUIRE(gpus >= 0 && gpus <= MAX_GPUS, "cuInit", "the double has at most %d GPUs", MAX_GPUS);
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (!list) {
        for (; visible < gpus; visible++) contexts[visible].gpu = visible;
        return;
    }
    char *copy = strdup(list), *rest = copy;
    unsigned seen = 0;
    for (char *entry; (entry = strsep(&rest, ","));) {
        int gpu = gpu_named(entry, gpus);
        if (gpu < 0 || seen >> gpu & 1) break;
        seen |= 1u << gpu;
        contexts[visible++].gpu = gpu;
    }
    free(copy);
}

CUresult cuInit(unsigned flags) {
    while (fault("driver-hangs")) pause();
    if (fault("driver-crashes")) raise(SIGSEGV);
    LOCKED;
    REQUIRE(flags == 0, __func__, "flags are %u, not 0", flags);
    if (!started) find_gpus();
    started = visible > 0;
    return started ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

static CUresult describe(CUresult code, int column, const char **out) {
#define ROW(code, text) {code, {#code, text}}
    static const struct {
        CUresult code;
        const char *words[2];
    } rows[] = {
        ROW(CUDA_SUCCESS, "no error"),
        ROW(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
        ROW(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
        ROW(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
        ROW(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
        ROW(CUDA_ERROR_NOT_READY, "device not ready"),
    };
    *out = NULL;
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        if (rows[i].code == code) *out = rows[i].words[column];
    return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **out) { return describe(code, 0, out); }

CUresult cuGetErrorString(CUresult code, const char **out) { return describe(code, 1, out); }

static void require_started(const char *call) { REQUIRE(started, call, "wrong order: cuInit has not succeeded"); }

static struct context *context_of(const char *call, CUdevice device) {
    require_started(call);
    REQUIRE(device >= 0 && device < visible, call, "%d is not a device", device);
    return &contexts[device];
}

CUresult cuDeviceGetCount(int *count) {
    LOCKED;
    require_started(__func__);
    *count = visible;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    LOCKED;
    require_started(__func__);
    if (ordinal < 0 || ordinal >= visible) return CUDA_ERROR_INVALID_DEVICE;
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    LOCKED;
    snprintf(name, length, "Test Double %d", context_of(__func__, device)->gpu);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    LOCKED;
    for (int i = 0; i < 16; i++) uuid->bytes[i] = i;
    uuid->bytes[0] = 0xd0 + context_of(__func__, device)->gpu;
    return CUDA_SUCCESS;
}

// MIG slices have their own UUIDs, and their GPU's bus id.
int bus_of(int gpu) { return setting("KOLO_DOUBLE_MIG", 0) ? 0 : gpu; }

CUresult cuDeviceGetPCIBusId(char *text, int n, CUdevice device) {
    LOCKED;
    snprintf(text, n, "0000:%02X:00.0", bus_of(context_of(__func__, device)->gpu));
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    LOCKED;
    context_of(__func__, device);
    *bytes = gpu_memory;
    return CUDA_SUCCESS;
}

size_t memory_left(const struct context *context) { return gpu_memory - context->used; }

CUresult cuMemGetInfo(size_t *left, size_t *total) {
    LOCKED;
    *left = memory_left(current(__func__));
    *total = gpu_memory;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    LOCKED;
    struct context *context = context_of(__func__, device);
    context->retained++;
    *out = (CUcontext)context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    LOCKED;
    struct context *context = context_of(__func__, device);
    REQUIRE(context->retained > 0, __func__, "wrong order: the context is not retained");
    if (--context->retained > 0) return CUDA_SUCCESS;
    REQUIRE(context->communicators == 0, __func__, "wrong order: the context still has a communicator");
    destroy_streams_of(context);
    free_memory_of(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext handle) {
    LOCKED;
    require_started(__func__);
    bool known = !handle;
    for (int i = 0; i < visible; i++) known |= handle == (CUcontext)&contexts[i] && contexts[i].retained;
    REQUIRE(known, __func__, "%p is not a retained context", (void *)handle);
    thread_context = (struct context *)handle;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *out) {
    *out = (CUcontext)thread_context;
    return CUDA_SUCCESS;
}

struct context *current(const char *call) {
    REQUIRE(thread_context, call, "no current context on this thread");
    REQUIRE(thread_context->retained, call, "the current context has been released");
    return thread_context;
}

void require_current(const char *call, const struct context *owner, const char *what) {
    REQUIRE(current(call) == owner, call, "wrong context: GPU %d is current, and the %s is GPU %d's", thread_context->gpu, what, owner->gpu);
}
