/* Windows over memory that a device may only read, or that may not fit under the limit on locked
 * memory. The argument is their size in kibibytes. */
#include <sys/mman.h>

#include "../check.h"

static char *filled(int bytes, int value) {
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memset(memory, value, bytes);
}

int main(int argc, char **argv) {
    int bytes = (argc > 1 ? atoi(argv[1]) : 1024) << 10;
    MPI_Win win;
    begin();
    char *constant = filled(bytes, rank + 1), *variable = filled(bytes, 0);
    mprotect(constant, bytes, PROT_READ);

    MPI_Win_create(variable, bytes, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Put(constant, bytes, MPI_BYTE, right, 0, bytes, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    for (int i = 0; i < bytes; i++) CHECK(variable[i] == left + 1);

    MPI_Win_create(constant, bytes, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Get(variable, bytes, MPI_BYTE, right, 0, bytes, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    for (int i = 0; i < bytes; i++) CHECK(variable[i] == right + 1);
    return end();
}
