find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
include_directories("${PROJECT_SOURCE_DIR}")

# muster_test(NAME SOURCES ... LIBRARIES ...) builds a GoogleTest program and registers it with CTest.
# Properties run on a fixed seed; run the program by hand for a new one.
function(muster_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock_main rapidcheck)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 120 ENVIRONMENT "RC_PARAMS=seed=1")
endfunction()

add_subdirectory(cluster)
add_subdirectory(launcher)
if(MUSTER_RUNTIME)
  add_subdirectory(formats)
  add_subdirectory(collectives)
  add_subdirectory(runtime)
endif()
