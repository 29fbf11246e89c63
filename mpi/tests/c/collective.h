/* Calls a collective in any of its three manners. */
#include "check.h"

enum { BLOCKING, IMMEDIATE, PERSISTENT, MANNERS };
static int manner;
static MPI_Request pending;

/* COLLECTIVE(Bcast, bcast, ...) gives the error code of the call, or else of its completion. */
#define COLLECTIVE(Name, name, ...)                                                            \
    (manner == BLOCKING    ? W(MPI_##Name)(__VA_ARGS__)                                        \
     : manner == IMMEDIATE ? completed(W(MPI_I##name)(__VA_ARGS__, &pending))                  \
                           : completed(W(MPI_##Name##_init)(__VA_ARGS__, MPI_INFO_NULL, &pending)))

static inline int completed(int code) {
    if (code != MPI_SUCCESS) return code;
    if (manner == PERSISTENT) MPI_Start(&pending);
    code = MPI_Wait(&pending, MPI_STATUS_IGNORE);
    CHECK((pending == MPI_REQUEST_NULL) == (manner == IMMEDIATE));
    if (manner == PERSISTENT) MPI_Request_free(&pending);
    return code;
}

static inline int barrier(MPI_Comm comm) {
    return manner == BLOCKING    ? MPI_Barrier(comm)
           : manner == IMMEDIATE ? completed(MPI_Ibarrier(comm, &pending))
                                 : completed(MPI_Barrier_init(comm, MPI_INFO_NULL, &pending));
}

static inline int rank_in(MPI_Comm comm) {
    int found;
    MPI_Comm_rank(comm, &found);
    return found;
}

static inline int size_of(MPI_Comm comm) {
    int found;
    MPI_Comm_size(comm, &found);
    return found;
}

/* An intercommunicator between the ranks below `border` and the others. */
static inline MPI_Comm across(int border) {
    MPI_Comm side, inter;
    MPI_Comm_split(WORLD, rank < border, 0, &side);
    MPI_Intercomm_create(side, 0, WORLD, rank < border ? border : 0, 0, &inter);
    MPI_Comm_free(&side);
    return inter;
}
