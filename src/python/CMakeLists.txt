# Everything here lands in lib/skerry/, where the core looks for it.
set(folder "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/skerry")
set(destination "${CMAKE_INSTALL_LIBDIR}/skerry")

# Links and not copies, so that an edit needs no build.
file(MAKE_DIRECTORY "${folder}")
file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/skerry_plugin.py" "${folder}/skerry_plugin.py" SYMBOLIC)
install(FILES skerry_plugin.py DESTINATION "${destination}")

# An executable has its own copy of the package, and embeds a Python. pip's package is already in one.
set(torch_python "${SKERRY_TORCH_LIBDIR}/libtorch_python.so")
if(NOT SKBUILD)
  set(package "${PROJECT_SOURCE_DIR}/analysis/skerry")
  file(CREATE_LINK "${package}" "${folder}/skerry" SYMBOLIC)
  install(DIRECTORY "${package}" DESTINATION "${destination}" PATTERN __pycache__ EXCLUDE)
  if(Python_Interpreter_FOUND)
    configure_file(skerry-prepare.in "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/skerry-prepare" @ONLY)
    install(PROGRAMS "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/skerry-prepare" TYPE BIN)
  endif()
  if(NOT Python_Development.Embed_FOUND OR NOT Python_LIBRARIES MATCHES "\\.so" OR NOT EXISTS "${torch_python}")
    message(WARNING "Building without Python models, data and stages: an executable needs a shared libpython and "
      "PyTorch's own LibTorch for them. 'pip install .' needs no libpython.")
    return()
  endif()
endif()

add_library(skerry-python MODULE bindings.cpp bridge.cpp data.cpp interpreter.cpp model.cpp stage.cpp)
set(windows base data kernels models python)
list(TRANSFORM windows PREPEND "${PROJECT_BINARY_DIR}/layers/")
skerry_window(python)
target_include_directories(skerry-python PRIVATE ${windows})
target_link_libraries(skerry-python PRIVATE skerry_core skerry_flags "${torch_python}")
if(SKBUILD)
  target_link_libraries(skerry-python PRIVATE Python::Module)
else()
  target_compile_definitions(skerry-python PRIVATE "SKERRY_PYTHON_EXECUTABLE=\"${Python_EXECUTABLE}\"")
  target_link_libraries(skerry-python PRIVATE Python::Python)
  set_target_properties(skerry-python PROPERTIES INSTALL_RPATH "$ORIGIN/.." INSTALL_RPATH_USE_LINK_PATH ON)
endif()
# One translation unit, since pybind11 and LibTorch's Python headers take most of the time.
set_target_properties(skerry-python PROPERTIES UNITY_BUILD ON CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY "${folder}")
add_dependencies(skerry-start skerry-python)
install(TARGETS skerry-python DESTINATION "${destination}")
