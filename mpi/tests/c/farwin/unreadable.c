/* A long message arrives even if the kernel stops letting its receiver read the sender's buffer. */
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

int main(void) {
    begin();
    pass_on(MOST - 1);
    refuse_reads();
    pass_on(5000), pass_on(50000), pass_on(MOST);
    return end();
}
