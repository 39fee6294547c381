find_package(GTest REQUIRED)

function(skerry_test_program name)
  file(GLOB sources CONFIGURE_DEPENDS "${name}/*.cpp")
  add_executable(skerry-${name}-tests ${sources})
  target_include_directories(skerry-${name}-tests PRIVATE "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(skerry-${name}-tests PRIVATE skerry_core GTest::gmock ${ARGN})
  skerry_use_torch(skerry-${name}-tests)
  # The precompiled header was made with these flags, which an executable would otherwise lack.
  set_target_properties(skerry-${name}-tests PROPERTIES POSITION_INDEPENDENT_CODE OFF COMPILE_OPTIONS -fPIC)
endfunction()

skerry_test_program(unit GTest::gtest_main hwy::hwy ZLIB::ZLIB)
add_test(NAME unit COMMAND skerry-unit-tests)

skerry_test_program(mpi)
add_test(NAME mpi COMMAND "${MPIEXEC_EXECUTABLE}" --oversubscribe -np 4 $<TARGET_FILE:skerry-mpi-tests>)
set_tests_properties(mpi PROPERTIES TIMEOUT 900)

foreach(plugin test_device test_stages)
  file(GLOB sources CONFIGURE_DEPENDS "plugins/${plugin}.cpp" "plugins/${plugin}/*.cpp")
  add_library(${plugin} MODULE ${sources})
  set_target_properties(${plugin} PROPERTIES DEFINE_SYMBOL "")
  target_link_libraries(${plugin} PRIVATE skerry_core)
  skerry_use_torch(${plugin})
endforeach()

add_library(test_aware_mpi MODULE plugins/test_aware_mpi.cpp)
target_link_libraries(test_aware_mpi PRIVATE skerry_flags MPI::MPI_CXX)

# Listed so that clang-tidy knows how to read it; tests/fuzz/run builds the fuzzer itself.
add_library(fuzz_readers OBJECT EXCLUDE_FROM_ALL fuzz/readers.cpp)
target_include_directories(fuzz_readers PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(fuzz_readers PRIVATE skerry_flags)

# Likewise; test_plugins.py builds it out of tree.
add_library(example_plugin OBJECT EXCLUDE_FROM_ALL ../examples/plugin/int8.cpp)
skerry_use_torch(example_plugin)
