/* A long message, put or get arrives even if the kernel stops copying between two ranks. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "../check.h"

enum { MOST = 300000 };

/* For every thread. A device's memory fails in the same way. */
static void refuse_copies(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EFAULT),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {LENGTH(rules), rules};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter));
}

static void pass_on(int count) {
    static int out[MOST], in[MOST];
    for (int at = 0; at < count; at++) out[at] = count + at + rank;
    W(MPI_Sendrecv)(out, count, MPI_INT, right, 0, in, count, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
    for (int at = 0; at < count; at++) CHECK(in[at] == count + at + left);
}

static int exposed[2 * MOST];

/* The data goes to the target as `count` of `type`, and comes back. */
static void put_and_get(MPI_Win win, MPI_Aint start, int count, MPI_Datatype type) {
    static int out[MOST], in[MOST], serial;
    for (int round = 0; round < 3; round++, serial++) {
        for (int at = 0; at < MOST; at++) out[at] = serial + at + rank;
        MPI_Win_lock(MPI_LOCK_SHARED, left, 0, win);
        W(MPI_Put)(out, MOST, MPI_INT, left, start, count, type, win);
        MPI_Win_flush(left, win);
        W(MPI_Get)(in, MOST, MPI_INT, left, start, count, type, win);
        MPI_Win_unlock(left, win);
        CHECK(!memcmp(in, out, sizeof in));
    }
    MPI_Barrier(WORLD);
    CHECK(exposed[0] == serial - 1 + right);
    MPI_Barrier(WORLD);
}

int main(void) {
    MPI_Win created, dynamic;
    MPI_Datatype thirds;
    MPI_Aint address;
    begin();
    MPI_Type_vector(3, MOST / 3, MOST / 2, MPI_INT, &thirds), MPI_Type_commit(&thirds);
    MPI_Win_create(exposed, sizeof exposed, 1, MPI_INFO_NULL, WORLD, &created);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &dynamic);
    MPI_Win_attach(dynamic, exposed, sizeof exposed);
    MPI_Get_address(exposed, &address);
    MPI_Sendrecv_replace(&address, 1, MPI_AINT, right, 0, left, 0, WORLD, MPI_STATUS_IGNORE);
    for (int is_refused = 0; is_refused < 2; is_refused++) {
        if (is_refused) refuse_copies();
        pass_on(5000), pass_on(50000), pass_on(MOST - is_refused);
        put_and_get(dynamic, address, MOST, MPI_INT);
        put_and_get(created, 0, MOST, MPI_INT);
        put_and_get(created, 0, 1, thirds);
    }
    MPI_Win_free(&created), MPI_Win_free(&dynamic);
    return end();
}
