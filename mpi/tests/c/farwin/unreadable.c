/* A long message, or a get from a dynamic window, arrives even if the kernel stops letting one rank read another. */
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
static void refuse_reads(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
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

static int attached[MOST];

static void get_attached(MPI_Win win, MPI_Aint address) {
    static int in[MOST];
    for (int round = 0; round < 3; round++) {
        memset(in, 0, sizeof in);
        MPI_Win_lock(MPI_LOCK_SHARED, left, 0, win);
        W(MPI_Get)(in, MOST, MPI_INT, left, address, MOST, MPI_INT, win);
        MPI_Win_unlock(left, win);
        for (int at = 0; at < MOST; at++) CHECK(in[at] == at + left);
    }
}

int main(void) {
    MPI_Win win;
    MPI_Aint address;
    begin();
    for (int at = 0; at < MOST; at++) attached[at] = at + rank;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_attach(win, attached, sizeof attached);
    MPI_Get_address(attached, &address);
    MPI_Sendrecv_replace(&address, 1, MPI_AINT, right, 0, left, 0, WORLD, MPI_STATUS_IGNORE);
    pass_on(MOST - 1), get_attached(win, address);
    refuse_reads();
    pass_on(5000), pass_on(50000), pass_on(MOST), get_attached(win, address);
    MPI_Win_free(&win);
    return end();
}
