cmake_minimum_required(VERSION 3.28)
project(Draftsmith VERSION 0.1.0 LANGUAGES CXX)

option(DRAFTSMITH_CUDA "Build the CUDA back end" OFF)
option(DRAFTSMITH_MPI "Build the module for Open MPI" ON)
option(DRAFTSMITH_TESTS "Build the tests" ON)
option(DRAFTSMITH_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 18)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${DRAFTSMITH_WERROR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/draftsmith)
# Designated initialisers leave out the fields that keep their defaults.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>")

include(cmake/dependencies.cmake)
add_subdirectory(src)
include(cmake/install.cmake)

if(DRAFTSMITH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
