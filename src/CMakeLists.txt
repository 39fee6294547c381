add_library(skerry_core SHARED)
add_library(skerry::skerry ALIAS skerry_core)
set_target_properties(skerry_core PROPERTIES OUTPUT_NAME skerry EXPORT_NAME skerry)
target_compile_features(skerry_core PUBLIC cxx_std_20)
target_include_directories(skerry_core INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_BINARY_DIR}/include>"
  "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_link_libraries(skerry_core PUBLIC skerry::torch)

skerry_layer(base PRIVATE ZLIB::ZLIB nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
skerry_layer(network USES base PRIVATE nlohmann_json::nlohmann_json)
skerry_layer(kernels TORCH PRIVATE hwy::hwy)
file(GLOB simd_sources kernels/cpu/*.cpp)
set_source_files_properties(${simd_sources} PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS "-fno-math-errno;-ffp-contract=off")
skerry_layer(state TORCH)
skerry_layer(comm TORCH USES base PRIVATE MPI::MPI_C Boost::context Threads::Threads)
skerry_layer(io TORCH USES base state PRIVATE hdf5::hdf5 hdf5::hdf5_hl nlohmann_json::nlohmann_json)
skerry_layer(stages TORCH) # the public headers alone, like a plug-in
skerry_layer(models TORCH USES io kernels PRIVATE nlohmann_json::nlohmann_json)
skerry_layer(data TORCH USES base PRIVATE ZLIB::ZLIB nlohmann_json::nlohmann_json)
skerry_layer(spec TORCH USES network models data)
skerry_layer(launch TORCH USES spec comm PRIVATE ${CMAKE_DL_LIBS})
skerry_layer(engine TORCH USES launch)
skerry_layer(measure TORCH USES engine)
skerry_layer(folder TORCH USES spec comm)
skerry_layer(train TORCH USES measure folder)
skerry_layer(commands TORCH USES train)
skerry_layer(sweep TORCH USES train)
skerry_layer(planner TORCH USES sweep PRIVATE nlohmann_json::nlohmann_json)
skerry_layer(app TORCH USES commands planner PRIVATE Boost::program_options ${CMAKE_DL_LIBS})

file(RELATIVE_PATH share_from_lib "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_DATADIR}/skerry")
target_compile_definitions(skerry_commands PRIVATE "SKERRY_SHARE_FROM_LIB=\"${share_from_lib}\"")

add_subdirectory(start)
foreach(script skerry-job skerry-array)
  configure_file("${PROJECT_SOURCE_DIR}/jobs/${script}" "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${script}" COPYONLY)
endforeach()

if(SKERRY_PYTHON)
  add_subdirectory(python)
endif()
