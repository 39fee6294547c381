# What all of the project's own code is compiled with.
add_library(skerry_basics INTERFACE)
target_compile_features(skerry_basics INTERFACE cxx_std_20)
target_compile_options(skerry_basics INTERFACE
  -pthread -Wall -Wextra -Wshadow $<$<BOOL:${SKERRY_WERROR}>:-Werror>
  # GCC sees faults that are not there once it has inlined LibTorch's and its own library's code.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-array-bounds -Wno-restrict -Wno-maybe-uninitialized -Wno-stringop-overread>)
configure_file(cmake/version.hpp.in include/skerry/version.hpp)
target_include_directories(skerry_basics INTERFACE "${PROJECT_SOURCE_DIR}/include" "${PROJECT_BINARY_DIR}/include")
target_compile_definitions(skerry_basics INTERFACE OMPI_SKIP_MPICXX)

# Without OpenMP, at::parallel_for is serial. What starts the program does without, so that torch brings its own.
add_library(skerry_flags INTERFACE)
target_link_libraries(skerry_flags INTERFACE skerry_basics OpenMP::OpenMP_CXX)

# ATen's headers take most of the time to compile, so they are compiled once.
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/empty.cpp" CONTENT "")
add_library(skerry_pch OBJECT "${PROJECT_BINARY_DIR}/empty.cpp")
target_link_libraries(skerry_pch PRIVATE skerry_flags skerry::torch)
target_precompile_headers(skerry_pch PRIVATE <ATen/ATen.h> <ATen/core/grad_mode.h> <filesystem> <map> <set>)

function(skerry_use_torch target)
  target_link_libraries(${target} PRIVATE skerry_flags skerry::torch)
  target_precompile_headers(${target} REUSE_FROM skerry_pch)
endfunction()

# Compiles a target's files several at a time, since each would instantiate the same templates. Their private names
# must therefore differ.
function(skerry_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10)
endfunction()

# Makes layers/NAME, an include folder that shows src/NAME and nothing else of src/.
function(skerry_window name)
  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/layers/${name}")
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/src/${name}" "${PROJECT_BINARY_DIR}/layers/${name}/${name}" SYMBOLIC)
endfunction()

# Makes the folder src/NAME a layer that can include only its own headers and those of the layers that it
# USES. With no PRIVATE library named, and no TORCH, it sees neither.
function(skerry_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "TORCH" "" "USES;PRIVATE")
  skerry_window(${name})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/${name}/*.cpp")
  list(TRANSFORM layer_USES PREPEND skerry_)

  add_library(skerry_${name} OBJECT ${sources})
  skerry_unite(skerry_${name})
  target_include_directories(skerry_${name} PUBLIC "${PROJECT_BINARY_DIR}/layers/${name}")
  target_link_libraries(skerry_${name} PUBLIC ${layer_USES} PRIVATE skerry_flags ${layer_PRIVATE})
  if(layer_TORCH)
    skerry_use_torch(skerry_${name})
  endif()
  target_link_libraries(skerry_core PRIVATE skerry_${name})
endfunction()
