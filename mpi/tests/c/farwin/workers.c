/* One call completes messages together with accesses that workers carry. */
#include <glob.h>
#include <unistd.h>

#include "../check.h"

enum { GETS = 40 };
static MPI_Win win;
static long cells[GETS], got[GETS];
static MPI_Request requests[GETS + 1];

static int engines(void) {
    glob_t tasks;
    int count = 0;
    CHECK(!glob("/proc/self/task/*/comm", 0, NULL, &tasks));
    for (size_t at = 0; at < tasks.gl_pathc; at++) {
        char name[32] = "";
        FILE *file = fopen(tasks.gl_pathv[at], "r");
        if (file) count += fgets(name, sizeof name, file) && !strcmp(name, "farwin-progress\n"), fclose(file);
    }
    globfree(&tasks);
    return count;
}

/* The second worker is opened when a target is to leave the first. */
static void move_to_a_worker(int target) {
    MPI_Win_lock(MPI_LOCK_SHARED, target, MPI_MODE_NOCHECK, win);
    while (engines() < 3) MPI_Get(got, 1, MPI_LONG, target, 0, 1, MPI_LONG, win), MPI_Win_flush(target, win);
    MPI_Win_unlock(target, win);
}

static void start_all(void) {
    MPI_Irecv(NULL, 0, MPI_INT, left, 0, WORLD, &requests[GETS]);
    for (int i = 0; i < GETS; i++) got[i] = 0, MPI_Rget(&got[i], 1, MPI_LONG, left, i, 1, MPI_LONG, win, &requests[i]);
}

/* The message is sent only when the gets have ended. */
static void every_call_finds_the_gets_and_then_the_message(void) {
    MPI_Win_lock_all(0, win);
    for (int call = 0; call < 5; call++) {
        int ended = 0, flag, count, indices[GETS + 1];
        start_all();
        while (ended < GETS) {
            if (call == 0) MPI_Waitany(GETS + 1, requests, indices, MPI_STATUS_IGNORE), count = 1;
            if (call == 1) MPI_Waitsome(GETS + 1, requests, &count, indices, MPI_STATUSES_IGNORE);
            if (call == 2) MPI_Testany(GETS + 1, requests, indices, &count, MPI_STATUS_IGNORE);
            if (call == 3) MPI_Testall(GETS, requests, &flag, MPI_STATUSES_IGNORE), count = flag * GETS;
            if (call == 4) MPI_Test(&requests[ended], &count, MPI_STATUS_IGNORE);
            ended += count;
        }
        for (int i = 0; i < GETS; i++) CHECK(got[i] == i + 1);
        MPI_Barrier(WORLD);
        MPI_Send(NULL, 0, MPI_INT, right, 0, WORLD);
        MPI_Waitall(GETS + 1, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Win_unlock_all(win);
    MPI_Barrier(WORLD);
}

/* Rank 1 keeps its lock for a while, and then for longer than the timeout. That costs nobody a route. */
static void a_wait_for_any_sleeps_until_a_get_has_ended_or_its_lock_is_overdue(void) {
    for (int is_bounded = 0; is_bounded < 2; is_bounded++) {
        if (rank == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        MPI_Barrier(WORLD);
        if (rank == 1 && !is_bounded) usleep(100000), MPI_Win_unlock(1, win);
        if (rank == 0) {
            int index;
            set_timeout(win, is_bounded ? "200ms" : "off");
            MPI_Irecv(NULL, 0, MPI_INT, 1, 1, WORLD, &requests[0]);
            /* Where the lock is mapped, it is this call that waits. */
            int code = MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
            if (code == MPI_SUCCESS) {
                MPI_Rget(got, 1, MPI_LONG, 1, 6, 1, MPI_LONG, win, &requests[1]);
                code = MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
                CHECK(index == 1);
                MPI_Win_unlock(1, win);
            }
            CHECK(is_bounded ? code != MPI_SUCCESS : code == MPI_SUCCESS && got[0] == 7);
            set_timeout(win, "off");
        }
        MPI_Barrier(WORLD);
        if (rank == 1 && is_bounded) MPI_Win_unlock(1, win);
        if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, 1, WORLD);
        if (rank == 0) MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    }
}

int main(void) {
    setenv("FARWIN_RESTLESS_WORKERS", "on", 1);
    setenv("FARWIN_WORKERS", "2", 1);
    begin();
    if (size == 1) return end();
    for (int i = 0; i < GETS; i++) cells[i] = i + 1;
    MPI_Win_create(cells, sizeof cells, sizeof *cells, MPI_INFO_NULL, WORLD, &win);
    move_to_a_worker(rank == 0 ? 1 : left);
    MPI_Barrier(WORLD);
    every_call_finds_the_gets_and_then_the_message();
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    a_wait_for_any_sleeps_until_a_get_has_ended_or_its_lock_is_overdue();
    CHECK(MPI_Win_free(&win) == MPI_SUCCESS);
    return end();
}
