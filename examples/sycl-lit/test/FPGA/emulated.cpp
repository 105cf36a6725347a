// REQUIRES: fpga
// RUN: %{build} -o %t.out
// RUN: %{run} %t.out

#include <sycl/sycl.hpp>

int main() { return sycl::device().is_accelerator() ? 0 : 1; }
