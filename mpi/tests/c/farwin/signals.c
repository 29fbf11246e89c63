/* A signal that the program blocks after it has started is left for the program to take. */
#include <signal.h>
#include <unistd.h>

#include "../check.h"

int main(void) {
    int *base, signals[] = {SIGUSR1, SIGTERM, SIGALRM, SIGHUP, SIGRTMIN + 1};
    MPI_Win win;
    begin();
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, WORLD, &base, &win);
    for (int i = 0; i < LENGTH(signals); i++) {
        int taken;
        sigset_t one;
        pthread_sigmask(SIG_BLOCK, NULL, &one);
        CHECK(!sigismember(&one, signals[i]));
        sigemptyset(&one), sigaddset(&one, signals[i]);
        pthread_sigmask(SIG_BLOCK, &one, NULL);
        kill(getpid(), signals[i]);
        MPI_Win_fence(0, win);
        CHECK(sigwait(&one, &taken) == 0 && taken == signals[i]);
    }
    MPI_Win_free(&win);
    return end();
}
