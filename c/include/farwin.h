/* farwin's named windows: one process publishes memory, and others read, write and update it.
 *
 * Link with -lfarwin. No call is needed to start or to end.
 *
 * - Offsets and sizes are bytes. Times are seconds.
 * - Options may be NULL, and a field that is 0 or NULL has its default.
 * - Any thread may make any call, but none may use a handle while another frees or closes it.
 *   An opening or a locking is polled by one at a time.
 * - A call that gives a handle gives NULL unless it succeeds. Freeing or closing NULL does nothing.
 * - Arrays and strings that are passed in may be changed as soon as the call returns.
 * - In a forked child, inherited handles fail as FARWIN_ERR_CLOSED. It may make new ones.
 */
#ifndef FARWIN_H
#define FARWIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Results. Errors are negative. */

typedef enum farwin_status {
    FARWIN_OK = 0,
    FARWIN_PENDING = 1,        /* It has not ended, or has not come, yet. */
    FARWIN_ERR_OTHER = -1,     /* The system or the coordinator has failed. */
    FARWIN_ERR_ARGUMENT = -2,  /* An argument, a ticket or a setting is wrong. */
    FARWIN_ERR_TYPE = -3,      /* The operation does not suit the type. */
    FARWIN_ERR_RANGE = -4,     /* A block is outside its memory. Nothing has moved. */
    FARWIN_ERR_READ_ONLY = -5, /* The window, or the local memory, cannot be written. */
    FARWIN_ERR_NAME = -6,      /* No window has the name, several have, or one has it already. */
    FARWIN_ERR_CLOSED = -7,    /* The handle belongs to the parent of this process. */
    FARWIN_ERR_TIMEOUT = -8,
    FARWIN_ERR_CANCELLED = -9,
    FARWIN_ERR_PEER = -10,     /* A process has died with the lock: the data may be half written. */
    FARWIN_ERR_STALE = -11,    /* The window has been closed, or its owner has gone. */
    FARWIN_ERR_MEMORY = -12    /* Memory is short, or the owner has too many notifications unread. */
} farwin_status;

/* What this thread's last failure was, for people. It is valid until the thread's next failure. */
const char *farwin_error_message(void);

/* As a call's `timeout`. Any negative time means the same. */
#define FARWIN_FOREVER (-1.0)

/* Memory of this process, to publish or as the local side of transfers. */

typedef struct farwin_region farwin_region;

/* The memory must stay until the region and its prepared lists are freed, its windows are closed and its
 * transfers have ended. */
farwin_status farwin_register(void *address, size_t size, farwin_region **region);
farwin_status farwin_register_read_only(const void *address, size_t size, farwin_region **region);

/* Allocates zeros that guests on this host map directly. They stay until the region is freed, and
 * then for as long as a window, a prepared list or a transfer uses them. */
farwin_status farwin_empty(size_t size, farwin_region **region);

void *farwin_region_address(const farwin_region *region);
size_t farwin_region_size(const farwin_region *region);
void farwin_region_free(farwin_region *region);

/* The owner's side. */

typedef struct farwin_window farwin_window;
typedef struct farwin_remote farwin_remote;

/* How guests see the bytes. `item_size` times the extents must be the window's size. */
typedef struct farwin_format {
    const char *dtype; /* NumPy's name, such as "float32". NULL for plain bytes. */
    size_t item_size;
    size_t dimensions;
    const size_t *shape;
} farwin_format;

typedef struct farwin_publish_options {
    bool read_only; /* It is implied by a region that is. */
    farwin_format format;
    const char *listen;      /* Such as "0.0.0.0". Default: FARWIN_LISTEN, else this host alone. */
    const char *coordinator; /* "HOST:PORT". Default: FARWIN_COORDINATOR, else none is needed. */
    const char *token;       /* Default: FARWIN_TOKEN. */
} farwin_publish_options;

farwin_status farwin_publish(const char *name, const farwin_region *region,
                             const farwin_publish_options *options, farwin_window **window);

/* Where the window is, and the right to open it. It is a secret, and valid until the close. */
const char *farwin_window_ticket(const farwin_window *window);

/* The owner as a guest of its own window, which is how it takes the lock and uses atomics. */
farwin_status farwin_window_open(const farwin_window *window, farwin_remote **remote);

/* Withdraws the name and cuts off the guests. When it returns, none touches the memory. */
void farwin_window_close(farwin_window *window);

#define FARWIN_MAX_NOTIFICATION 1024

typedef struct farwin_notification {
    uint64_t guest; /* Its number, as `farwin inspect` shows it. */
    size_t size;
    unsigned char data[FARWIN_MAX_NOTIFICATION];
} farwin_notification;

/* Takes the oldest notification, or gives FARWIN_PENDING if none comes in time. */
farwin_status farwin_next_notification(const farwin_window *window, double timeout,
                                       farwin_notification *notification);

/* The same for an event loop. It never waits, and after FARWIN_PENDING it adds 1 to `eventfd` when it
 * is worth calling again. Only the descriptor of the latest call is told. */
farwin_status farwin_poll_notification(const farwin_window *window, int eventfd,
                                       farwin_notification *notification);

/* The guest's side. */

typedef struct farwin_open_options {
    const char *coordinator; /* For a name. Default: FARWIN_COORDINATOR, else this host. */
    const char *token;       /* Default: FARWIN_TOKEN. */
    double timeout;          /* Default: about 10. */
} farwin_open_options;

farwin_status farwin_open(const char *ticket_or_name, const farwin_open_options *options,
                          farwin_remote **remote);

/* The same for an event loop. Polling is as in farwin_poll_notification, and gives the remote once. */
typedef struct farwin_opening farwin_opening;

farwin_status farwin_start_opening(const char *ticket_or_name, const farwin_open_options *options,
                                   farwin_opening **opening);
farwin_status farwin_poll_opening(farwin_opening *opening, int eventfd, farwin_remote **remote);
/* Closes a remote that it has not given. */
void farwin_opening_free(farwin_opening *opening);

/* Its pointers are valid until the remote is closed. */
typedef struct farwin_description {
    const char *name;
    uint64_t generation; /* Differs each time that the name is published. */
    size_t size;
    bool read_only;
    bool stale;
    farwin_format format;
    const char *transport; /* "shm", "rdma" or "tcp". */
    const char *reach;     /* "mapped", "cross-memory" or "link". */
} farwin_description;

farwin_status farwin_describe(const farwin_remote *remote, farwin_description *description);

/* Its transfers, prepared lists and lock go on. */
void farwin_remote_close(farwin_remote *remote);

/* Transfers. A call that starts one never waits for the peer, unless `transfer` is NULL: then it gives
 * the transfer's result. Transfers are in no order with each other. */

typedef struct farwin_transfer farwin_transfer;

typedef struct farwin_blocks {
    size_t count;
    const uint64_t *local_offsets;
    const uint64_t *remote_offsets;
    uint64_t size;         /* Of every block, unless there are `sizes`. */
    const uint64_t *sizes; /* Of each. */
} farwin_blocks;

typedef struct farwin_transfer_options {
    double timeout;     /* It is then cancelled, and fails as FARWIN_ERR_TIMEOUT. Default: never. */
    const void *notify; /* If not NULL, the owner gets these bytes after the data has moved. */
    size_t notify_size;
} farwin_transfer_options;

/* Every block is checked before any moves. */
farwin_status farwin_put_blocks(const farwin_remote *remote, const farwin_region *local,
                                const farwin_blocks *blocks, const farwin_transfer_options *options,
                                farwin_transfer **transfer);
farwin_status farwin_get_blocks(const farwin_remote *remote, const farwin_region *local,
                                const farwin_blocks *blocks, const farwin_transfer_options *options,
                                farwin_transfer **transfer);

/* A transfer has succeeded when its data is applied. Once any of these has given its result, nothing
 * touches its buffers. */

/* After `timeout` it gives FARWIN_PENDING, and the transfer goes on. */
farwin_status farwin_test(farwin_transfer *transfer, double timeout);
/* After `timeout` the transfer is cancelled, and this gives FARWIN_ERR_TIMEOUT. */
farwin_status farwin_wait(farwin_transfer *transfer, double timeout);
/* As farwin_poll_notification. */
farwin_status farwin_poll(farwin_transfer *transfer, int eventfd);
/* Gives FARWIN_ERR_CANCELLED, unless it had ended. Any part of it may have moved. */
farwin_status farwin_cancel(farwin_transfer *transfer);
/* Cancels it first, unless it has ended. */
void farwin_transfer_free(farwin_transfer *transfer);

/* Blocks that are checked once, and moved many times. */

typedef struct farwin_prepared farwin_prepared;

/* Pairs the local side of block `indices[i]` with the remote side of block `remote_indices[i]`, or of
 * the same block if that is NULL. A NULL selection is all of the blocks. */
typedef struct farwin_selection {
    size_t count;
    const uint64_t *indices;
    const uint64_t *remote_indices;
} farwin_selection;

farwin_status farwin_prepare(const farwin_remote *remote, const farwin_region *local,
                             const farwin_blocks *blocks, farwin_prepared **prepared);
farwin_status farwin_put_prepared(const farwin_prepared *prepared, const farwin_selection *selection,
                                  const farwin_transfer_options *options, farwin_transfer **transfer);
farwin_status farwin_get_prepared(const farwin_prepared *prepared, const farwin_selection *selection,
                                  const farwin_transfer_options *options, farwin_transfer **transfer);
void farwin_prepared_free(farwin_prepared *prepared);

/* Atomics. `previous`, unless it is NULL, gets what was there before, in the call that first says that
 * the transfer has succeeded. They carry no notification. */

typedef enum farwin_type {
    FARWIN_INT8, FARWIN_INT16, FARWIN_INT32, FARWIN_INT64,
    FARWIN_UINT8, FARWIN_UINT16, FARWIN_UINT32, FARWIN_UINT64,
    FARWIN_FLOAT, FARWIN_DOUBLE, FARWIN_FLOAT_COMPLEX, FARWIN_DOUBLE_COMPLEX, FARWIN_BOOL
} farwin_type;

typedef enum farwin_op {
    FARWIN_SUM, FARWIN_PRODUCT, FARWIN_MIN, FARWIN_MAX,
    FARWIN_BIT_AND, FARWIN_BIT_OR, FARWIN_BIT_XOR,
    FARWIN_LOGICAL_AND, FARWIN_LOGICAL_OR, FARWIN_LOGICAL_XOR,
    FARWIN_REPLACE, /* An atomic store. */
    FARWIN_NO_OP    /* An atomic load. `operand` may be NULL. */
} farwin_op;

/* Combines `count` elements with those at `offset`. Each is changed atomically. */
farwin_status farwin_accumulate(const farwin_remote *remote, uint64_t offset, const void *operand,
                                size_t count, farwin_type type, farwin_op op, void *previous,
                                const farwin_transfer_options *options, farwin_transfer **transfer);

/* Stores `desired` in one integer if that equals `expected`. */
farwin_status farwin_compare_and_swap(const farwin_remote *remote, uint64_t offset,
                                      const void *expected, const void *desired, farwin_type type,
                                      void *previous, const farwin_transfer_options *options,
                                      farwin_transfer **transfer);

/* The window's lock. It excludes only those who take it too, and is not re-entrant. */

typedef struct farwin_lock farwin_lock;

typedef enum farwin_lock_mode {
    FARWIN_EXCLUSIVE,
    FARWIN_SHARED,
    /* Exclusive. After a process has died with the exclusive lock, the other modes fail as
     * FARWIN_ERR_PEER until someone has had this one. */
    FARWIN_MEND
} farwin_lock_mode;

/* The owner always has 1 s to answer, so a timeout of 0 makes a try-lock that costs a round trip. */
farwin_status farwin_lock_acquire(const farwin_remote *remote, farwin_lock_mode mode, double timeout,
                                  farwin_lock **lock);

/* The same for an event loop. Polling is as in farwin_poll_notification, and gives the lock once. */
typedef struct farwin_locking farwin_locking;

farwin_status farwin_start_locking(const farwin_remote *remote, farwin_lock_mode mode,
                                   farwin_locking **locking);
farwin_status farwin_poll_locking(farwin_locking *locking, int eventfd, farwin_lock **lock);
/* Leaves the queue, or releases a lock that it has not given. */
void farwin_locking_free(farwin_locking *locking);

/* Releases it after every transfer that its remote has started, and frees it whatever the result. After
 * FARWIN_ERR_TIMEOUT, the owner still releases it when it runs again. */
farwin_status farwin_lock_release(farwin_lock *lock, double timeout);

#ifdef __cplusplus
}
#endif

#endif
