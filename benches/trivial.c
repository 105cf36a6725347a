/* The test that every runner starts: it passes at once. With --list it names TESTS tests, for nextest. */
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "--list") && strcmp(argv[argc - 1], "--ignored"))
        for (int i = 0; i < TESTS; i++) printf("t%d: test\n", i);
    return 0;
}
