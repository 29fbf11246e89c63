/* A stand-in for libcuda.so.1, which keeps the code around a GPU tested where there is none. It proves
 * nothing about a GPU, and it runs farwin's kernel as C.
 *
 * It is strict where a GPU is only sometimes: the processor cannot touch device memory, work is done only
 * once somebody has asked after it twice or waited for it, and a kernel reaches only what CUDA knows. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { INVALID = 1, UNINITIALISED = 3, NO_CONTEXT = 201, NOT_READY = 600, PAGE = 2 << 20, MOST = 1024 };

typedef struct { char *start, *bytes; size_t size; int file, is_managed, is_synchronous; } Allocation;
typedef struct { char *from, *to; int32_t from_stride, to_stride; uint32_t len, count; } Piece;
typedef struct { int pid, file; size_t size; char unused[48]; } Handle;

/* Work is a copy, a fill, a launch, or a function that may block and so has a thread. */
typedef struct Work {
    struct Work *next;
    char *to, *from;
    size_t size;
    int value, is_done;
    Piece *table;
    void (*function)(void *);
} Work;
typedef struct { Work *first, **last; long queued, done, asked; } Stream;
typedef struct { Stream *stream; long queued; } Event;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static Allocation allocations[MOST];
static Stream streams[MOST] = {{.last = &streams[0].first}};
static int is_initialised, allocation_count, stream_count = 1, context;
static _Thread_local int depth;

static void unlock(int *unused) { (void)unused, pthread_mutex_unlock(&lock); }
#define ENTER                                                                  \
    __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&lock); \
    if (!is_initialised) return UNINITIALISED
#define IN_CONTEXT \
    ENTER;         \
    if (!depth) return NO_CONTEXT

static Allocation *find(const char *address) {
    for (Allocation *it = allocations; it < allocations + allocation_count; it++)
        if ((size_t)(address - it->start) < it->size) return it;
    return NULL;
}

static char *reach(char *address, size_t size, int may_be_pageable) {
    Allocation *it = find(address);
    if (it ? size <= (size_t)(it->start + it->size - address) : may_be_pageable)
        return it ? it->bytes + (address - it->start) : address;
    fprintf(stderr, "the GPU cannot reach %zu bytes at %p\n", size, (void *)address);
    abort();
}

static void *call(void *argument) {
    Work *work = argument;
    work->function(work->from);
    __atomic_store_n(&work->is_done, 1, __ATOMIC_RELEASE);
    return NULL;
}

/* Does the first `count` of all that was ever queued, unless a function has yet to return. */
static int advance(Stream *stream, long count) {
    for (Work *work; stream->done < count; stream->done++, free(work)) {
        work = stream->first;
        if (work->function) {
            if (!__atomic_load_n(&work->is_done, __ATOMIC_ACQUIRE)) return NOT_READY;
        } else if (work->table) {
            for (Piece *it = work->table; it < work->table + work->size; it++)
                for (long row = 0; row < it->count; row++)
                    memmove(reach(it->to + row * it->to_stride, it->len, 0),
                            reach(it->from + row * it->from_stride, it->len, 0), it->len);
        } else if (work->from) {
            memmove(reach(work->to, work->size, 1), reach(work->from, work->size, 1), work->size);
        } else {
            memset(reach(work->to, work->size, 0), work->value, work->size);
        }
        if (!(stream->first = work->next)) stream->last = &stream->first;
    }
    return 0;
}

static int await(Stream *stream, long count) {
    while (advance(stream, count)) pthread_mutex_unlock(&lock), usleep(100), pthread_mutex_lock(&lock);
    return 0;
}

static Stream *named(Stream *stream) { return (uintptr_t)stream > 2 ? stream : streams; }

static int enqueue(Stream *stream, Work work) {
    pthread_t thread;
    Work *queued = *(stream = named(stream))->last = memcpy(malloc(sizeof work), &work, sizeof work);
    stream->last = &queued->next, stream->queued++, stream->asked = 0;
    return work.function && (pthread_create(&thread, NULL, call, queued) || pthread_detach(thread));
}

static int add(char **start, Allocation allocation) {
    int index = 0;
    while (allocations[index].size) index++;
    allocation_count += index == allocation_count;
    allocations[index] = allocation, *start = allocation.start;
    return 0;
}

static int map(char **start, int file, size_t size) {
    char *room = mmap(NULL, size + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (bytes == MAP_FAILED) return INVALID;
    return add(start, (Allocation){room + -(uintptr_t)room % PAGE, bytes, size, file, 0, 0});
}

static int forget(char *start) {
    IN_CONTEXT;
    Allocation *it = find(start);
    if (!it || it->start != start) return INVALID;
    it->file < 0 ? free(it->bytes) : (void)(munmap(it->bytes, it->size), close(it->file));
    *it = (Allocation){0};
    return 0;
}

int cuInit(void) { return !(is_initialised = 1); }
int cuDriverGetVersion(int *version) { return !(*version = 12000); }
int cuDeviceGetCount(int *count) { return !(*count = 1); }
int cuDeviceGet(int *device, int ordinal) { return (*device = ordinal) ? INVALID : 0; }
int cuDeviceGetName(char *name) { return !strcpy(name, "stand-in"); }
int cuDeviceTotalMem_v2(size_t *size) { return !(*size = 1 << 30); }
int cuDevicePrimaryCtxRetain(void **out) { return !(*out = &context); }
int cuCtxSetCurrent(void) { return !(depth = 1); }
int cuCtxGetCurrent(void **out) { return *out = depth ? &context : NULL, 0; }
int cuCtxPushCurrent_v2(void) { return !++depth; }
int cuCtxPopCurrent_v2(void) { return depth-- ? 0 : NO_CONTEXT; }
int cuCtxGetId(void *of, uint64_t *id) { return *id = 1, of == &context ? 0 : NO_CONTEXT; }
int cuThreadExchangeStreamCaptureMode(void) { return 0; }
int cuCtxGetDevice(int *device) { return *device = 0; }
int cuModuleLoadData(void) { return depth ? 0 : NO_CONTEXT; }
int cuModuleGetFunction(void) { return 0; }
int cuMemFree_v2(char *start) { return forget(start); }
int cuMemFreeHost(char *start) { return forget(start); }
int cuIpcCloseMemHandle(char *start) { return forget(start); }
int cuEventCreate(Event **event) { return !(*event = calloc(1, sizeof(Event))); }
int cuEventDestroy_v2(Event *event) { return free(event), 0; }

int cuMemAlloc_v2(char **start, size_t size) {
    IN_CONTEXT;
    int file = memfd_create("stand-in-gpu", MFD_CLOEXEC);
    return size >> 40 || ftruncate(file, size) ? close(file), 2 : map(start, file, size);
}

int cuMemAllocManaged(char **start, size_t size) {
    IN_CONTEXT;
    char *bytes = malloc(size);
    return add(start, (Allocation){bytes, bytes, size, -1, 1, 0});
}

int cuMemHostAlloc(char **start, size_t size) {
    IN_CONTEXT;
    char *bytes = memset(malloc(size), 0xa5, size);
    return add(start, (Allocation){bytes, bytes, size, -1, 0, 0});
}

int cuMemGetAddressRange_v2(char **start, size_t *size, char *address) {
    IN_CONTEXT;
    Allocation *it = find(address);
    return it ? *start = it->start, *size = it->size, 0 : INVALID;
}

int cuPointerGetAttributes(unsigned count, int *attribute, void **value, char *address) {
    ENTER;
    Allocation *it = find(address);
    if (count != 1 || !it) return count != 1;
    if (*attribute == 1) *(void **)*value = &context;
    if (*attribute == 2) *(int *)*value = it->file >= 0 || it->is_managed ? 2 : 1;
    if (*attribute == 6) *(int *)*value = it->is_synchronous;
    if (*attribute == 8) *(int *)*value = it->is_managed;
    return 0;
}

int cuPointerSetAttribute(int *value, int attribute, char *address) {
    ENTER;
    return attribute == 6 && find(address) ? find(address)->is_synchronous = *value, 0 : INVALID;
}

int cuIpcGetMemHandle(Handle *handle, char *start) {
    IN_CONTEXT;
    Allocation *it = find(start);
    return it && it->file >= 0 ? *handle = (Handle){getpid(), it->file, it->size, {0}}, 0 : INVALID;
}

int cuIpcOpenMemHandle_v2(char **start, Handle handle) {
    IN_CONTEXT;
    char path[64];
    sprintf(path, "/proc/%d/fd/%d", handle.pid, handle.file);
    return handle.pid == getpid() ? NO_CONTEXT : map(start, open(path, O_RDWR | O_CLOEXEC), handle.size);
}

int cuStreamCreate(Stream **stream) {
    IN_CONTEXT;
    *stream = &streams[stream_count++];
    return (*stream)->last = &(*stream)->first, 0;
}

int cuStreamCreateWithPriority(Stream **stream) { return cuStreamCreate(stream); }

int cuStreamSynchronize(Stream *stream) {
    IN_CONTEXT;
    return await(named(stream), named(stream)->queued);
}

int cuStreamQuery(Stream *stream) {
    IN_CONTEXT;
    stream = named(stream);
    return stream->first && !stream->asked++ ? NOT_READY : advance(stream, stream->queued);
}

/* Only the default stream, so that a copy of farwin's that nobody has waited for stays undone. */
int cuCtxSynchronize(void) { return cuStreamSynchronize(NULL); }

int cuEventRecord(Event *event, Stream *stream) {
    IN_CONTEXT;
    return *event = (Event){named(stream), named(stream)->queued}, 0;
}

int cuEventQuery(Event *event) {
    ENTER;
    return advance(event->stream, event->queued);
}

int cuEventSynchronize(Event *event) {
    ENTER;
    return await(event->stream, event->queued);
}

int cuMemcpyAsync(char *to, char *from, size_t size, Stream *stream) {
    IN_CONTEXT;
    return enqueue(stream, (Work){.to = to, .from = from, .size = size});
}

int cuMemcpy(char *to, char *from, size_t size) {
    return cuMemcpyAsync(to, from, size, NULL) ?: cuCtxSynchronize();
}

int cuMemsetD8Async(char *to, unsigned char value, size_t size, Stream *stream) {
    IN_CONTEXT;
    return enqueue(stream, (Work){.to = to, .value = value, .size = size});
}

int cuLaunchHostFunc(Stream *stream, void (*function)(void *), void *argument) {
    IN_CONTEXT;
    return enqueue(stream, (Work){.function = function, .from = argument});
}

int cuLaunchKernel(void *kernel, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned rows,
                   unsigned layers, unsigned shared, Stream *stream, Piece ***arguments) {
    IN_CONTEXT;
    (void)kernel, (void)y, (void)z, (void)threads, (void)rows, (void)layers, (void)shared;
    return enqueue(stream, (Work){.table = *arguments[0], .size = blocks});
}
