find_package(GTest REQUIRED)
include(GoogleTest)
# Tests take longer to optimise than to run.
add_compile_options(-O0)
# clang-tidy looks for its settings beside the file that it is given, which a unity build generates here.
configure_file(.clang-tidy .clang-tidy COPYONLY)

add_library(ds_test_support STATIC support/files.cpp support/mock_server.cpp)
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
add_suite(tune ds_tune)
if(NOT CMAKE_BUILD_TYPE STREQUAL Sanitized)
  # The same tests under ThreadSanitizer, which must see the tuner's own code too.
  add_executable(tune_sanitized_tests tune/autotuner_test.cpp ${PROJECT_SOURCE_DIR}/src/tune/autotuner.cpp)
  target_compile_options(tune_sanitized_tests PRIVATE -fsanitize=thread -O1)
  target_link_options(tune_sanitized_tests PRIVATE -fsanitize=thread)
  target_link_libraries(tune_sanitized_tests PRIVATE ds_test_support GTest::gmock_main ds_io)
  # It cannot start under the widest address randomisation.
  add_test(NAME Tuning.UnderThreadSanitizer COMMAND setarch -R $<TARGET_FILE:tune_sanitized_tests> --gtest_filter=*Threads*)
endif()
add_suite(text ds_text)
add_suite(data ds_data)
add_executable(text_probe tools/text_probe.cpp)
target_link_libraries(text_probe PRIVATE ds_data)

add_library(ds_back_end_support STATIC support/back_ends.cpp)
target_link_libraries(ds_back_end_support PUBLIC ds_test_support ds_backend)
add_library(ds_model_support STATIC support/cases.cpp)
target_include_directories(ds_model_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(ds_model_support PUBLIC ds_cli)
add_suite(ops ds_back_end_support ds_doctor)
add_suite(model ds_model_support ds_back_end_support)

find_program(DRAFTSMITH_MPIRUN mpirun REQUIRED)
add_library(ds_program_support STATIC support/process.cpp support/project.cpp)
target_compile_definitions(ds_program_support PRIVATE DRAFTSMITH_BIN="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
                                                      DRAFTSMITH_MPIRUN="${DRAFTSMITH_MPIRUN}")
target_link_libraries(ds_program_support PUBLIC ds_model_support ds_back_end_support)
add_library(mock_driver SHARED tools/mock_driver.cpp)
set_target_properties(mock_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 VERSION 550.54.15
                                             LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/mock)
add_dependencies(ds_program_support draftsmith mock_driver)
add_suite(train ds_program_support)
add_suite(decode ds_program_support)
add_suite(regenerate ds_program_support)
add_suite(export ds_program_support)
add_suite(dist ds_program_support)
add_suite(doctor ds_program_support)

add_executable(model_probe tools/model_probe.cpp)
target_link_libraries(model_probe PRIVATE ds_model_support)
