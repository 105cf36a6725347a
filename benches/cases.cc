// A GoogleTest program with CASES empty cases, a hundred to a suite.
#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

struct Empty : testing::Test {
    void TestBody() override {}
};

int main(int argc, char **argv) {
    testing::InitGoogleTest(&argc, argv);
    for (int i = 0, cases = std::atoi(std::getenv("CASES")); i < cases; i++) {
        std::string suite = "Suite" + std::to_string(i / 100), name = "Case" + std::to_string(i % 100);
        testing::RegisterTest(suite.c_str(), name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                              []() -> Empty * { return new Empty; });
    }
    return RUN_ALL_TESTS();
}
