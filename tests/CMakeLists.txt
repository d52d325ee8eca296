find_package(GTest REQUIRED)
include(GoogleTest)

add_library(ds_test_support STATIC support/files.cpp)
target_include_directories(ds_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(ds_test_support PRIVATE DRAFTSMITH_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_link_libraries(ds_test_support PUBLIC ds_core GTest::gmock)

# One program a folder, mirroring src/.
function(add_suite folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    return()
  endif()
  add_executable(${folder}_tests ${sources})
  target_link_libraries(${folder}_tests PRIVATE ds_test_support GTest::gmock_main ${ARGN})
  gtest_discover_tests(${folder}_tests DISCOVERY_MODE PRE_TEST)
endfunction()

add_suite(core ds_core)
add_suite(io ds_io)
add_suite(text ds_text)
add_suite(data ds_data)
