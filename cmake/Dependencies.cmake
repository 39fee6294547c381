if(SKBUILD)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  execute_process(COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/package_metadata.py"
    OUTPUT_VARIABLE SKERRY_TORCH_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
elseif(SKERRY_PYTHON)
  find_package(Python 3.11 COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Embed)
endif()

# LibTorch comes first: the MPI and HDF5 searches must not be confused by what it sets.
include(cmake/FindLibTorch.cmake)

if(NOT "$ENV{MPICC}" STREQUAL "")
  set(MPI_C_COMPILER "$ENV{MPICC}" CACHE FILEPATH "")
endif()
find_package(MPI REQUIRED COMPONENTS C)
# A compute host may have the library only under its versioned name.
get_filename_component(SKERRY_MPI_LIBDIR "${MPI_mpi_LIBRARY}" DIRECTORY)
file(GLOB _mpi_files RELATIVE "${SKERRY_MPI_LIBDIR}" "${MPI_mpi_LIBRARY}.*")
file(REAL_PATH "${MPI_mpi_LIBRARY}" _mpi_file)
string(REGEX MATCH "libmpi\\.so\\.[0-9]+" SKERRY_MPI_SONAME "${_mpi_file};${_mpi_files}")
if(NOT SKERRY_MPI_SONAME)
  message(FATAL_ERROR "Skerry needs Open MPI's shared library, and found ${MPI_C_LIBRARIES}. Set MPICC to its mpicc.")
endif()

find_package(HDF5 1.10.7 REQUIRED COMPONENTS C HL)
find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS context program_options)
find_package(ZLIB REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(hwy 1.0.3 REQUIRED CONFIG)
find_package(nlohmann_json 3.9 REQUIRED)
