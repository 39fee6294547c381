# What starts the program. It takes the headers of LibTorch and MPI for their versions, and links to neither.
skerry_window(start)
add_library(skerry-start SHARED libraries.cpp ranks.cpp start.cpp)
target_include_directories(skerry-start PUBLIC "${PROJECT_BINARY_DIR}/layers/start")
target_include_directories(skerry-start SYSTEM PRIVATE "${SKERRY_TORCH_ROOT}/include" ${MPI_C_INCLUDE_DIRS})
target_link_libraries(skerry-start PRIVATE skerry_basics ${CMAKE_DL_LIBS})
add_dependencies(skerry-start skerry_core)

target_compile_definitions(skerry-start PRIVATE "SKERRY_FROM_PIP=$<IF:$<BOOL:${SKBUILD}>,true,false>"
  "SKERRY_TORCH_ROOT=\"$<$<NOT:$<BOOL:${SKBUILD}>>:${SKERRY_TORCH_ROOT}>\"" "SKERRY_MPI_LIBRARY=\"${SKERRY_MPI_SONAME}\"")
set_target_properties(skerry-start PROPERTIES BUILD_RPATH "${SKERRY_MPI_LIBDIR}")

# In pip's package, Python starts the program: it knows where torch is, and need not have a libpython to embed.
if(NOT SKBUILD)
  add_executable(skerry main.cpp)
  target_link_libraries(skerry PRIVATE skerry-start skerry_basics)
endif()
