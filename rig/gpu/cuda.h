/* The little of CUDA's driver that the tests use, so that they build without the toolkit. Link with
 * -l:libcuda.so.1. An includer defines CHECK. */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuCtxSynchronize(void);
int cuMemAlloc_v2(void **memory, size_t size);
int cuMemFree_v2(void *memory);
int cuMemcpy(void *to, const void *from, size_t size);
int cuMemsetD8Async(void *memory, unsigned char value, size_t size, void *stream);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamQuery(void *stream);
int cuStreamSynchronize(void *stream);
int cuLaunchHostFunc(void *stream, void (*function)(void *), void *argument);
int cuPointerGetAttributes(unsigned count, int *attributes, void **values, const void *address);

enum { NOT_READY = 600, NON_BLOCKING = 1, MEMORY_TYPE = 2, IS_MANAGED = 8, PINNED = 1, DEVICE = 2 };

static inline void start_gpu(void) {
    void *context;
    CHECK(cuInit(0) == 0 && cuDevicePrimaryCtxRetain(&context, 0) == 0 && cuCtxSetCurrent(context) == 0);
}

static inline unsigned attribute_of(const void *address, int attribute) {
    unsigned value = 0;
    CHECK(cuPointerGetAttributes(1, &attribute, (void *[]){&value}, address) == 0);
    return value;
}

/* Either side may be on the host. */
static inline void copy(void *to, const void *from, size_t size) {
    CHECK(cuMemcpy(to, from, size) == 0 && cuCtxSynchronize() == 0);
}

static inline void *allocate(int on_gpu, size_t size) {
    void *memory = on_gpu ? NULL : malloc(size);
    CHECK(memory || cuMemAlloc_v2(&memory, size) == 0);
    return memory;
}

static inline void release(int on_gpu, void *memory) {
    if (!on_gpu) free(memory);
    CHECK(!on_gpu || cuMemFree_v2(memory) == 0);
}
