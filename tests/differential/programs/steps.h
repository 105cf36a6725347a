// What a generated test can do in any framework. A step is a verb, and perhaps a space and an argument.
#pragma once

#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

using Words = std::vector<std::string>;

// The lines of PROGRAM.cases, split at tabs.
inline std::vector<Words> read_cases() {
    char program[4096] = {};
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) std::abort();
    std::ifstream file(std::string(program) + ".cases");
    std::vector<Words> lines;
    for (std::string line; std::getline(file, line);) {
        std::istringstream words(line);
        lines.emplace_back();
        for (std::string word; std::getline(words, word, '\t');) lines.back().push_back(word);
    }
    return lines;
}

inline void segfault() { *static_cast<volatile int *>(nullptr) = 1; }

inline bool child_succeeds(void (*work)()) {
    std::fflush(nullptr);
    pid_t child = fork();
    if (child == 0) {
        // The framework's handler would report the child's crash as the parent's.
        signal(SIGSEGV, SIG_DFL);
        work();
        _exit(0);
    }
    int status = 0;
    return waitpid(child, &status, 0) == child && status == 0;
}

// Returns whether the step went well.
inline bool take_step(const std::string &step) {
    size_t space = step.find(' ');
    std::string verb = step.substr(0, space), rest = space == step.npos ? "" : step.substr(space + 1);
    const char *argument = rest.c_str();

    if (verb == "fail") return false;
    if (verb == "say") return std::printf("%s\n", argument) >= 0 && std::fflush(stdout) == 0;
    if (verb == "say-on-stderr") return std::fprintf(stderr, "%s\n", argument) >= 0;
    if (verb == "say-unended") return std::printf("%s", argument) >= 0;
    if (verb == "say-binary") return std::fwrite("\xff\xfe\x1b[31m\r\x01\n", 10, 1, stdout) == 1;
    if (verb == "say-much") return std::printf("%*s\n", 200000, "much") >= 0;
    if (verb == "say-in-colour") return std::printf(isatty(1) ? "\x1b[32m%s\x1b[m!\n" : "%s!\n", argument) >= 0;
    if (verb == "no-terminal") return !isatty(0) && !isatty(1) && !isatty(2);
    if (verb == "no-input") return std::getchar() == EOF;
    if (verb == "has-variable") {
        size_t sign = rest.find('=');
        const char *value = std::getenv(rest.substr(0, sign).c_str());
        return value && (sign == rest.npos || value == rest.substr(sign + 1));
    }
    if (verb == "lacks-variable") return !std::getenv(argument);
    if (verb == "has-file") return access(argument, F_OK) == 0;
    if (verb == "make-file") return std::ofstream(rest).good();
    if (verb == "remove-file") return unlink(argument) == 0;
    // Fails on the first try, the third, and so on.
    if (verb == "every-other-try") return unlink(argument) == 0 || !std::ofstream(rest).good();
    // Fails if another test holds the same folder meanwhile.
    if (verb == "hold") return mkdir(argument, 0700) == 0 && usleep(30000) == 0 && rmdir(argument) == 0;
    if (verb == "child-crashes") return child_succeeds(segfault);
    if (verb == "child-crashes-unheeded") return !child_succeeds(segfault);
    if (verb == "crash-at-exit") return std::atexit(segfault) == 0;
    if (verb == "fail-at-exit") return std::atexit([] { std::fflush(nullptr), _exit(3); }) == 0;
    if (verb == "throw") throw std::runtime_error("no device");
    if (verb == "throw-int") throw 7;
    if (verb == "segfault") segfault();
    if (verb == "abort") std::abort();
    if (verb == "exit") std::exit(std::atoi(argument));
    if (verb == "exit-at-once") _exit(std::atoi(argument));
    if (verb == "hang") sleep(600);
    std::fprintf(stderr, "unknown step: %s\n", step.c_str());
    _exit(99);
}
