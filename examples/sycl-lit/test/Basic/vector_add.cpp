// RUN: %{build} -o %t.out
// RUN: %{run} %t.out

#include <sycl/sycl.hpp>

int main() {
  std::vector<int> numbers(1024, 1);
  {
    sycl::buffer buffer(numbers);
    sycl::queue().submit([&](sycl::handler &handler) {
      sycl::accessor data(buffer, handler);
      handler.parallel_for(numbers.size(), [=](sycl::id<1> i) { data[i] += i; });
    });
  }
  return numbers[1023] == 1024 ? 0 : 1;
}
