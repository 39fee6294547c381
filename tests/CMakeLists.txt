find_package(GTest REQUIRED)

function(skerry_test_program name)
  file(GLOB sources CONFIGURE_DEPENDS "${name}/*.cpp")
  add_executable(skerry-${name}-tests ${sources})
  target_include_directories(skerry-${name}-tests PRIVATE "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(skerry-${name}-tests PRIVATE skerry_core GTest::gmock ${ARGN})
  skerry_use_torch(skerry-${name}-tests)
  skerry_unite(skerry-${name}-tests)
  # The precompiled header was made with these flags, which an executable would otherwise lack.
  set_target_properties(skerry-${name}-tests PROPERTIES POSITION_INDEPENDENT_CODE OFF COMPILE_OPTIONS -fPIC)
endfunction()

skerry_test_program(unit GTest::gtest_main hwy::hwy ZLIB::ZLIB)
set(slow_unit_tests "*Gpt2Example*:*Every*Option*")
add_test(NAME unit COMMAND skerry-unit-tests "--gtest_filter=-${slow_unit_tests}")
add_test(NAME unit-slow COMMAND skerry-unit-tests "--gtest_filter=${slow_unit_tests}")

skerry_test_program(mpi)
add_test(NAME mpi COMMAND "${MPIEXEC_EXECUTABLE}" --oversubscribe -np 4 $<TARGET_FILE:skerry-mpi-tests>)
set_tests_properties(mpi PROPERTIES TIMEOUT 900)
set_tests_properties(unit-slow mpi PROPERTIES LABELS slow)

# Listed so that clang-tidy knows how to read it; tests/fuzz/run builds the fuzzer itself.
add_library(fuzz_readers OBJECT EXCLUDE_FROM_ALL fuzz/readers.cpp)
target_include_directories(fuzz_readers PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(fuzz_readers PRIVATE skerry_flags)

# Likewise; test_plugins.py builds it out of tree.
add_library(example_plugin OBJECT EXCLUDE_FROM_ALL ../examples/plugin/int8.cpp)
skerry_use_torch(example_plugin)

# The fibers and the CPU kernels under ASan and UBSan, for tests/sanitize/run. The ordinary fcontext switches stacks
# behind ASan's back, so Boost.Context uses ucontext here, which announces each switch.
file(GLOB kernel_sources CONFIGURE_DEPENDS ../src/kernels/*.cpp)
file(GLOB simd_sources CONFIGURE_DEPENDS ../src/kernels/cpu/*.cpp)
add_executable(skerry-sanitized-tests EXCLUDE_FROM_ALL ${kernel_sources} ${simd_sources}
  ../src/base/key.cpp ../src/comm/fiber.cpp sanitize/ucontext.cpp unit/fiber_test.cpp unit/kernels_test.cpp)
skerry_unite(skerry-sanitized-tests)
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
target_compile_options(skerry-sanitized-tests PRIVATE ${sanitizers} -O0 -g1 -UNDEBUG)
target_link_options(skerry-sanitized-tests PRIVATE ${sanitizers})
target_compile_definitions(skerry-sanitized-tests PRIVATE BOOST_USE_UCONTEXT BOOST_USE_ASAN)
target_include_directories(skerry-sanitized-tests PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(skerry-sanitized-tests PRIVATE
  skerry_flags skerry::torch Boost::context hwy::hwy GTest::gmock GTest::gtest_main)
target_precompile_headers(skerry-sanitized-tests PRIVATE <ATen/ATen.h>)
# Only the inner loops are worth the time that optimising takes. They do without the check for use after return,
# whose stack frames GCC aligns to 32 bytes where its own AVX-512 stores need 64.
set_source_files_properties(${simd_sources} PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS "-O1;-fno-math-errno;-ffp-contract=off;--param=asan-use-after-return=0")
# clang-tidy would otherwise read each of these sources twice.
set_target_properties(skerry-sanitized-tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# Listed so that clang-tidy knows how to read it.
add_library(sanitized_ucontext OBJECT EXCLUDE_FROM_ALL sanitize/ucontext.cpp)
target_link_libraries(sanitized_ucontext PRIVATE skerry_flags Boost::context)
