/* The C half of fortran/farwin/mixed.f90. */
#include <stdbool.h>

#include "../check.h"

void expect(bool holds, int number) {
    if (!holds) fail("mixed.f90", number, "the check of this number");
}

void query_in_c(MPI_Fint win, int owner, MPI_Aint *bytes, int *unit, void **base) {
    MPI_Win_shared_query(MPI_Win_f2c(win), owner, bytes, unit, base);
}

void *set_in_c(MPI_Fint comm, int comm_keyval, MPI_Fint win, int win_keyval) {
    MPI_Comm_set_attr(MPI_Comm_f2c(comm), comm_keyval, &rank);
    MPI_Win_set_attr(MPI_Win_f2c(win), win_keyval, &rank);
    return &rank;
}

void *pointer_in_c(MPI_Fint comm, int keyval) {
    void *value;
    int flag;
    MPI_Comm_get_attr(MPI_Comm_f2c(comm), keyval, &value, &flag);
    CHECK(flag);
    return value;
}

int integer_in_c(MPI_Fint comm, int keyval) { return *(int *)pointer_in_c(comm, keyval); }

MPI_Aint address_in_c(MPI_Fint win, int keyval) {
    MPI_Aint *value;
    int flag;
    MPI_Win_get_attr(MPI_Win_f2c(win), keyval, &value, &flag);
    CHECK(flag);
    return *value;
}

static int add_one(MPI_Comm comm, int keyval, void *state, void *in, void *out, int *copied) {
    (void)comm, (void)keyval, (void)state;
    *(void **)out = (void *)(*(MPI_Aint *)in + 1);
    *copied = 1;
    return MPI_SUCCESS;
}

int keyval_from_c(void) {
    int keyval;
    MPI_Comm_create_keyval(add_one, MPI_COMM_NULL_DELETE_FN, &keyval, NULL);
    return keyval;
}

int tag_in_c(const MPI_Fint *integers) {
    MPI_Status status;
    MPI_Status_f2c(integers, &status);
    return status.MPI_TAG;
}

#define SPELLINGS                                                                                  \
    MPI_COMM_SIZE, mpi_comm_size, mpi_comm_size_, mpi_comm_size__, MPI_Comm_size_f,                \
        MPI_Comm_size_f08, PMPI_COMM_SIZE, pmpi_comm_size, pmpi_comm_size_, pmpi_comm_size__,      \
        PMPI_Comm_size_f, PMPI_Comm_size_f08

typedef void Comm_size(MPI_Fint *comm, MPI_Fint *size, MPI_Fint *ierror);
Comm_size SPELLINGS;

void call_every_spelling(MPI_Fint comm, int expected) {
    Comm_size *spellings[] = {SPELLINGS};
    for (int i = 0; i < LENGTH(spellings); i++) {
        MPI_Fint found = -1, ierror = -1;
        spellings[i](&comm, &found, &ierror);
        CHECK(found == expected && ierror == MPI_SUCCESS);
    }
}
