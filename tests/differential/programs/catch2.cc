// A Catch2 program whose tests are described in PROGRAM.cases. A line is a name, tags, and steps.
// With NUMBER_TESTS set, each test also gets a tag of its own, by which it can be run whatever its name.
#include <catch2/catch_session.hpp>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "steps.h"

static void take(const std::string &step) {
    if (step == "skip") {
        SKIP("no such device");
    } else if (step == "fail-fatally") {
        FAIL("wrong answer");
    } else if (step == "warn") {
        WARN("slow");
    } else if (step == "fail-unheeded") {
        CHECK_NOFAIL(1 == 2);
    } else if (step.rfind("in-section ", 0) == 0) {
        SECTION("first") { SUCCEED(); }
        SECTION("second") { take(step.substr(11)); }
        SECTION("third") { SUCCEED(); }
    } else if (step.rfind("for-one-value ", 0) == 0) {
        if (GENERATE(1, 2, 3) == 2) take(step.substr(14));
        SUCCEED();
    } else {
        bool went_well = take_step(step);
        CHECK(went_well);
    }
}

struct Described : Catch::ITestInvoker {
    Words steps;
    explicit Described(const Words &line) : steps(line.begin() + 2, line.end()) {}
    void invoke() const override {
        for (const std::string &step : steps) take(step);
    }
};

TEMPLATE_TEST_CASE("adds", "[typed]", int, float) { CHECK(TestType(1) + TestType(1) == TestType(2)); }

int main(int argc, char **argv) {
    // Catch2 keeps references to the tags.
    static std::vector<Words> cases = read_cases();
    int number = 0;
    for (Words &line : cases) {
        if (std::getenv("NUMBER_TESTS")) line[1] += "[number" + std::to_string(number++) + "]";
        Catch::AutoReg(Catch::Detail::make_unique<Described>(line), CATCH_INTERNAL_LINEINFO, "", {line[0], line[1]});
    }
    return Catch::Session().run(argc, argv);
}
