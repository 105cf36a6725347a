// A work-group size that does not divide the range must throw. The CPU runtime runs the kernel instead.
// XFAIL: cpu
// RUN: %{build} -o %t.out
// RUN: %{run} %t.out | grep "caught"

#include <iostream>
#include <sycl/sycl.hpp>

int main() {
  try {
    sycl::queue().parallel_for(sycl::nd_range<1>(10, 3), [](sycl::nd_item<1>) {}).wait();
  } catch (const sycl::exception &error) {
    std::cout << "caught: " << error.what() << "\n";
  }
}
