# Defines the target skerry::torch, from LibTorch's own archive, conda's package or the one inside PyPI's torch.
#
# Skerry has no CUDA source, so it needs LibTorch's headers and libraries and nothing else. LibTorch's own
# CMake package would also demand a full CUDA toolkit of the matching version, which clusters often lack.
if(TARGET skerry::torch)
  return()
endif()

# CMake would search CMAKE_PREFIX_PATH before any hint.
if(SKERRY_TORCH_ROOT)
  find_library(SKERRY_TORCH_CPU torch_cpu PATHS "${SKERRY_TORCH_ROOT}/lib" NO_DEFAULT_PATH)
endif()

set(_torch_hints "")
if(Torch_DIR)
  list(APPEND _torch_hints "${Torch_DIR}/../../..")
endif()
foreach(_prefix IN LISTS CMAKE_PREFIX_PATH)
  list(APPEND _torch_hints "${_prefix}" "${_prefix}/../..") # torch.utils.cmake_prefix_path is ROOT/share/cmake
endforeach()
find_library(SKERRY_TORCH_CPU torch_cpu HINTS ${_torch_hints} PATH_SUFFIXES lib)
if(NOT SKERRY_TORCH_CPU)
  execute_process(
    COMMAND python3 -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE _torch_in_python OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_library(SKERRY_TORCH_CPU torch_cpu HINTS "${_torch_in_python}/lib")
endif()
if(NOT SKERRY_TORCH_CPU)
  message(FATAL_ERROR "Found no LibTorch. Install PyTorch 2.10 or later, or pass -DCMAKE_PREFIX_PATH=<its folder>.")
endif()

get_filename_component(SKERRY_TORCH_LIBDIR "${SKERRY_TORCH_CPU}" DIRECTORY ABSOLUTE)
if(NOT EXISTS "${SKERRY_TORCH_LIBDIR}/../include/torch") # conda's package of torch has only links to LibTorch
  file(REAL_PATH "${SKERRY_TORCH_CPU}" SKERRY_TORCH_CPU)
  get_filename_component(SKERRY_TORCH_LIBDIR "${SKERRY_TORCH_CPU}" DIRECTORY)
endif()
get_filename_component(SKERRY_TORCH_ROOT "${SKERRY_TORCH_LIBDIR}/.." ABSOLUTE)
add_library(skerry::torch INTERFACE IMPORTED GLOBAL)
target_include_directories(skerry::torch INTERFACE
  "${SKERRY_TORCH_ROOT}/include" "${SKERRY_TORCH_ROOT}/include/torch/csrc/api/include")
target_link_libraries(skerry::torch INTERFACE "${SKERRY_TORCH_CPU}" "${SKERRY_TORCH_LIBDIR}/libc10.so")
message(STATUS "Found LibTorch: ${SKERRY_TORCH_ROOT}")
