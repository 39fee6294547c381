#pragma once

/// Runs the program, and ends the process with its exit code. Both the executable and pip's command call
/// this.
///
/// The first `own_words` of `argv` start the program again, and the rest are its arguments. `torch_root` is
/// the folder of LibTorch, and `mpi_library` the file of MPI. If they are null, it takes those of the build.
extern "C" [[noreturn]] void skerry_start(int argc, char** argv, int own_words, const char* torch_root,
                                          const char* mpi_library);
