#include "kernels/attention_backend.hpp"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/StringUtil.h>

#include <map>
#include <set>

namespace skerry {
namespace {

// LibTorch's callbacks are plain functions, so they cannot capture this.
thread_local std::set<std::string> backends_seen;

std::unique_ptr<at::ObserverContext> note_backend(const at::RecordFunction& operation) {
  static const std::map<std::string_view, const char*> backends{
      {"skerry::attention", "skerry"},
      {"aten::_scaled_dot_product_flash_attention", "flash"},
      {"aten::_scaled_dot_product_flash_attention_for_cpu", "flash"},
      {"aten::_scaled_dot_product_efficient_attention", "efficient"},
      {"aten::_scaled_dot_product_cudnn_attention", "cudnn"},
      {"aten::_scaled_dot_product_attention_math", slow_attention}};
  if (const auto found = backends.find(operation.name()); found != backends.end())
    backends_seen.insert(found->second);
  return nullptr;
}

}  // namespace

std::string attention_used_in(const std::function<void()>& work) {
  backends_seen.clear();
  const at::CallbackHandle handle = at::addThreadLocalCallback(at::RecordFunctionCallback(note_backend));
  const auto stop_watching = c10::make_scope_exit([handle] { at::removeCallback(handle); });
  work();
  return backends_seen.empty() ? "none" : c10::Join(", ", backends_seen);
}

}  // namespace skerry
