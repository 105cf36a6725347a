// A GoogleTest program whose tests are described in PROGRAM.cases. A line is a kind, two names, and steps.
// With DRY_RUN set, no step is taken.
#include <gtest/gtest.h>

#include "steps.h"

static const std::vector<Words> cases = read_cases();
static int leaks;

static void take(const std::string &kind, const std::string &suite, const std::string &name = "") {
    for (const Words &line : cases) {
        if (std::getenv("DRY_RUN") || line[0] != kind || line[1] != suite || line[2] != name) continue;
        for (const std::string &step : Words(line.begin() + 3, line.end())) {
            if (step == "skip") {
                GTEST_SKIP() << "no such device";
            } else if (step == "fail-fatally") {
                FAIL() << "wrong answer";
            } else if (step == "leak") {
                leaks++;
            } else if (step == "dies") {
                EXPECT_DEATH(segfault(), "");
            } else if (step == "does-not-die") {
                EXPECT_DEATH(getpid(), "");
            } else if (!take_step(step)) {
                ADD_FAILURE() << step;
            }
        }
    }
}

struct Described : testing::Test {
    static testing::UnitTest &unit() { return *testing::UnitTest::GetInstance(); }
    static void take_own(const char *kind) {
        take(kind, unit().current_test_suite()->name(), unit().current_test_info()->name());
    }
    static void SetUpTestSuite() { take("suite-set-up", unit().current_test_suite()->name(), "*"); }
    static void TearDownTestSuite() { take("suite-tear-down", unit().current_test_suite()->name(), "*"); }
    void SetUp() override { take_own("set-up"); }
    void TestBody() override { take_own("body"); }
    void TearDown() override { take_own("tear-down"); }
};

struct Global : testing::Environment {
    void SetUp() override { take("global-set-up", "*", "*"); }
    void TearDown() override {
        EXPECT_EQ(leaks, 0);
        take("global-tear-down", "*", "*");
    }
};

template <typename T> struct Typed : Described {};
using Types = testing::Types<int, float>;
TYPED_TEST_SUITE(Typed, Types);
TYPED_TEST(Typed, Adds) { this->take_own("body"); }

struct QueueDeathTest : Described {};
TEST_F(QueueDeathTest, Overflows) {
    EXPECT_EXIT(std::abort(), testing::KilledBySignal(SIGABRT), "");
    take_own("body");
}

static Words values() {
    Words found;
    for (const Words &line : cases) {
        if (line[0] == "value") found.push_back(line[1]);
    }
    return found;
}

struct Valued : Described, testing::WithParamInterface<std::string> {};
TEST_P(Valued, Copies) { take_own("body"); }
INSTANTIATE_TEST_SUITE_P(Sizes, Valued, testing::ValuesIn(values()), [](auto &info) { return info.param; });
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Valued);

int main(int argc, char **argv) {
    testing::InitGoogleTest(&argc, argv);
    testing::AddGlobalTestEnvironment(new Global);
    for (const Words &line : cases) {
        if (line[0] == "test") {
            testing::RegisterTest(line[1].c_str(), line[2].c_str(), nullptr, nullptr, __FILE__, __LINE__,
                                  []() -> Described * { return new Described; });
        } else if (line[0] == "no-printer") {
            auto &listeners = Described::unit().listeners();
            delete listeners.Release(listeners.default_result_printer());
        }
    }
    return RUN_ALL_TESTS();
}
