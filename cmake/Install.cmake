include(CMakePackageConfigHelpers)

# The installed files find each other wherever the prefix is, and the libraries that they were built with.
install(TARGETS skerry-start)
install(TARGETS skerry_core EXPORT skerry-targets)
if(SKBUILD)
  # pip builds against a torch and an MPI in a temporary folder, which must not stay on the search path.
  set(_libraries Boost::context Boost::program_options hwy::hwy ZLIB::ZLIB hdf5::hdf5)
  list(TRANSFORM _libraries REPLACE ".+" "$<TARGET_FILE_DIR:\\0>")
  set_target_properties(skerry_core PROPERTIES INSTALL_RPATH "${_libraries}")
  install(PROGRAMS jobs/skerry-job jobs/skerry-array DESTINATION "${SKBUILD_SCRIPTS_DIR}")
  if(NOT "$ENV{MPICC}" STREQUAL "")
    set_target_properties(skerry-start PROPERTIES INSTALL_RPATH "${SKERRY_MPI_LIBDIR}")
    file(WRITE "${PROJECT_BINARY_DIR}/own-mpi" "${SKERRY_MPI_LIBDIR}\n")
    install(FILES "${PROJECT_BINARY_DIR}/own-mpi" DESTINATION .)
  endif()
else()
  file(RELATIVE_PATH _bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  set_target_properties(skerry PROPERTIES INSTALL_RPATH "$ORIGIN/${_bin_to_lib}")
  set_target_properties(skerry-start PROPERTIES INSTALL_RPATH "${SKERRY_MPI_LIBDIR}")
  set_target_properties(skerry skerry_core skerry-start PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS skerry)
  install(PROGRAMS jobs/skerry-job jobs/skerry-array TYPE BIN)
endif()

# What `skerry examples` copies. The build folder has links to them in the same place.
set(_shared "${CMAKE_INSTALL_DATADIR}/skerry")
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/${_shared}")
foreach(_folder configs examples jobs)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${_folder}" "${PROJECT_BINARY_DIR}/${_shared}/${_folder}" SYMBOLIC)
  install(DIRECTORY ${_folder} DESTINATION "${_shared}" USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)
endforeach()
if(Python_Interpreter_FOUND)
  execute_process(COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/scripts/sample_text.py"
    "${PROJECT_BINARY_DIR}/${_shared}/data/sample.txt" COMMAND_ERROR_IS_FATAL ANY)
  install(DIRECTORY "${PROJECT_BINARY_DIR}/${_shared}/data" DESTINATION "${_shared}")
endif()

# What a C++ plug-in is built with.
set(_package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/skerry")
install(EXPORT skerry-targets NAMESPACE skerry:: DESTINATION "${_package_dir}")
install(DIRECTORY include/ "${PROJECT_BINARY_DIR}/include/" TYPE INCLUDE)
if(NOT SKBUILD)
  set(_torch_for_plugins "${SKERRY_TORCH_ROOT}")
endif()
configure_file(cmake/skerry-config.cmake.in skerry-config.cmake @ONLY)
write_basic_package_version_file(skerry-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/skerry-config.cmake" "${PROJECT_BINARY_DIR}/skerry-config-version.cmake"
  cmake/FindLibTorch.cmake DESTINATION "${_package_dir}")
