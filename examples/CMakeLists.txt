# Builds the examples against an installed streampool.
#
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.18)
project(streampool_examples C)

find_package(streampool 0.2 REQUIRED OPTIONAL_COMPONENTS peer)

# The C examples call CUDA's driver API themselves. Linking it by name keeps a stub's folder out of
# their run-time path.
set(toolkits ENV CUDA_HOME /usr/local/cuda)
find_path(CUDA_HEADERS cuda.h HINTS ${toolkits} PATH_SUFFIXES include REQUIRED)
find_library(CUDA_DRIVER cuda HINTS ${toolkits} PATH_SUFFIXES lib64/stubs lib/stubs REQUIRED)
get_filename_component(driver_folder "${CUDA_DRIVER}" DIRECTORY)
add_library(driver INTERFACE)
target_include_directories(driver SYSTEM INTERFACE "${CUDA_HEADERS}")
target_link_libraries(driver INTERFACE "-L${driver_folder}" cuda)

add_executable(linked linked.c)
target_link_libraries(linked PRIVATE streampool::streampool driver)

add_executable(unmodified unmodified.c)
target_link_libraries(unmodified PRIVATE driver)

if(TARGET streampool::peer)
  add_executable(peers peers.c)
  target_link_libraries(peers PRIVATE streampool::peer driver)
endif()

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_executable(runtime runtime.cu)

  add_executable(threads threads.cu)
  target_compile_options(threads PRIVATE --default-stream=per-thread)
  target_link_libraries(threads PRIVATE streampool::streampool)

  foreach(example resource thrust)
    add_executable(${example} ${example}.cu)
    target_compile_features(${example} PRIVATE cuda_std_17)
    target_link_libraries(${example} PRIVATE streampool::streampool)
  endforeach()
endif()
