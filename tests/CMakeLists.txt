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

# The folders mirror src/. A program holds several, since each unity build file costs seconds before it compiles a test.
function(add_suite name folders)
  list(TRANSFORM folders APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ds_test_support GTest::gmock_main ${ARGN})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST)
endfunction()

add_suite(host_tests "core;io;tune;text;settings;fuzz" ds_data ds_tune)
if(NOT CMAKE_BUILD_TYPE STREQUAL Sanitized)
  # The same tests under ThreadSanitizer, which must see the tuner's own code too.
  add_executable(tune_sanitized_tests tune/autotuner_test.cpp ${PROJECT_SOURCE_DIR}/src/tune/autotuner.cpp)
  target_compile_options(tune_sanitized_tests PRIVATE -fsanitize=thread -O1)
  target_link_options(tune_sanitized_tests PRIVATE -fsanitize=thread)
  target_link_libraries(tune_sanitized_tests PRIVATE ds_test_support GTest::gmock_main ds_io)
  # It cannot start under the widest address randomisation.
  add_test(NAME Tuning.UnderThreadSanitizer COMMAND setarch -R $<TARGET_FILE:tune_sanitized_tests> --gtest_filter=*Threads*)
endif()
if(DRAFTSMITH_FUZZ)
  add_library(ds_fuzz_parsers STATIC fuzz/parsers.cpp)
  target_link_libraries(ds_fuzz_parsers PUBLIC ds_test_support ds_data ds_tune)
  foreach(parser jinja safetensors tokenizer caches rows)
    add_executable(fuzz_${parser} tools/fuzz_target.cpp)
    target_compile_definitions(fuzz_${parser} PRIVATE DRAFTSMITH_PARSER="${parser}")
    target_link_libraries(fuzz_${parser} PRIVATE ds_fuzz_parsers -fsanitize=fuzzer)
  endforeach()
else()
  # Compiled only, so that it is kept in order.
  add_library(fuzz_target OBJECT tools/fuzz_target.cpp)
  target_compile_definitions(fuzz_target PRIVATE DRAFTSMITH_PARSER="jinja")
  target_include_directories(fuzz_target PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
endif()
add_executable(text_probe tools/text_probe.cpp)
target_link_libraries(text_probe PRIVATE ds_data)

add_library(ds_back_end_support STATIC support/back_ends.cpp)
target_link_libraries(ds_back_end_support PUBLIC ds_test_support ds_machine)
add_library(ds_model_support STATIC support/cases.cpp)
target_include_directories(ds_model_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(ds_model_support PUBLIC ds_cli ds_back_end_support)
add_suite(model_tests "ops;model" ds_model_support)

find_program(DRAFTSMITH_MPIRUN mpirun REQUIRED)
add_library(ds_program_support STATIC support/process.cpp support/project.cpp)
target_compile_definitions(ds_program_support PRIVATE DRAFTSMITH_BIN="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
                                                      DRAFTSMITH_MPIRUN="${DRAFTSMITH_MPIRUN}")
target_link_libraries(ds_program_support PUBLIC ds_model_support)
add_library(mock_driver SHARED tools/mock_driver.cpp)
set_target_properties(mock_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 VERSION 550.54.15
                                             LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/mock)
add_dependencies(ds_program_support draftsmith mock_driver)
add_suite(command_tests "data;train;plan;checkpoint;report;run;extract;decode;eval;regenerate;export;distill;dist;doctor;cli" ds_program_support)

add_executable(model_probe tools/model_probe.cpp)
target_link_libraries(model_probe PRIVATE ds_model_support)
