# An ordinary project: machine code only, the static runtime, and nothing that knows of racetrace.
cmake_minimum_required(VERSION 3.20)
set(CMAKE_CUDA_ARCHITECTURES 80-real)
project(reverse LANGUAGES CXX CUDA)

add_library(kernels SHARED reverse.cu mirror.cu)
set_target_properties(kernels PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
add_executable(check check.cpp)
target_link_libraries(check kernels)

enable_testing()
add_test(NAME with_barrier COMMAND check)
add_test(NAME without_barrier COMMAND check racy)
