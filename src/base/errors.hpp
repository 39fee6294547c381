#pragma once

#include "skerry/error.hpp"

namespace skerry {

/// An error that every rank of a world is throwing, so that all can wind down in step.
class SharedError : public Error {
 public:
  using Error::Error;
};

/// The exception that is being handled, as an Error.
Error current_error();

/// Throws the exception that is being handled again, with `place` before its message. A SharedError stays as
/// it is, since it is not about this place.
[[noreturn]] void rethrow_at(const std::string& place);

}  // namespace skerry
