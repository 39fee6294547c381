add_executable(skerry-bare-sync bare_sync.cpp)
target_link_libraries(skerry-bare-sync PRIVATE skerry_flags MPI::MPI_C)

add_executable(skerry-peak-rate peak_rate.cpp)
target_include_directories(skerry-peak-rate PRIVATE .)
target_link_libraries(skerry-peak-rate PRIVATE skerry_flags hwy::hwy)

add_library(idle_model MODULE idle_model.cpp)
set_target_properties(idle_model PROPERTIES DEFINE_SYMBOL "")
target_link_libraries(idle_model PRIVATE skerry_core)
skerry_use_torch(idle_model)

if(SKBUILD)
  set_target_properties(skerry-bare-sync PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
  install(TARGETS skerry-bare-sync skerry-peak-rate DESTINATION "${SKBUILD_SCRIPTS_DIR}")
  install(TARGETS idle_model DESTINATION "${SKBUILD_DATA_DIR}/lib")
endif()
