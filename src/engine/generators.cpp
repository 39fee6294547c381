#include "engine/generators.hpp"

#include <ATen/Context.h>

#include "base/python_bridge.hpp"

namespace skerry {

std::function<void()> save_generators(at::Device device) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::function<void()> restore_python =
      is_python_started() ? python_bridge().save_generators() : [] {};
  const std::scoped_lock lock(generator.mutex());
  return [generator, state = generator.get_state(), restore_python]() mutable {
    restore_python();
    const std::scoped_lock restoring(generator.mutex());
    generator.set_state(state);
  };
}

}  // namespace skerry
