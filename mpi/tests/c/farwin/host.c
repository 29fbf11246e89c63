/* Uses no MPI itself. It runs each library that it is given, and keeps their symbols apart. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
        if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
        void (*step)(bool, bool) = dlsym(library, "step");
        step(i == 1, i == argc - 1);
    }
    return 0;
}
