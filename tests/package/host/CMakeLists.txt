cmake_minimum_required(VERSION 3.20)
project(host C CXX)

find_package(engine 0.1 REQUIRED COMPONENTS simd eigen text)

add_executable(host host.cpp)
target_link_libraries(host PRIVATE engine::engine engine::simd engine::eigen)

add_executable(c_host host.c)
target_link_libraries(c_host PRIVATE engine::simd)

add_executable(text_host text_host.cpp)
target_link_libraries(text_host PRIVATE engine::text)
