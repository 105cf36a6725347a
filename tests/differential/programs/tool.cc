// A test for CTest and lit: takes its arguments as steps, and exits 1 at the first that goes wrong.
#include "steps.h"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        if (!take_step(argv[i])) return 1;
    }
    return 0;
}
