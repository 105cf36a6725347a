// A GoogleTest program with CASES empty cases, a hundred to a suite. With FAILING set, every twentieth fails.
#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

struct Empty : testing::Test {
    void TestBody() override {}
};

struct Failing : Empty {
    void TestBody() override { FAIL() << "wrong answer"; }
};

int main(int argc, char **argv) {
    testing::InitGoogleTest(&argc, argv);
    bool failing = std::getenv("FAILING");
    for (int i = 0, cases = std::atoi(std::getenv("CASES")); i < cases; i++) {
        std::string suite = "Suite" + std::to_string(i / 100), name = "Case" + std::to_string(i % 100);
        bool fails = failing && i % 20 == 10;
        testing::RegisterTest(suite.c_str(), name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                              [fails]() -> Empty * { return fails ? new Failing : new Empty; });
    }
    return RUN_ALL_TESTS();
}
