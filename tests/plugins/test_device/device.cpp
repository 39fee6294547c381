// A stand-in for a GPU, for machines that have none: `--run.plugin libtest_device.so --run.device test`.
//
// It computes on the CPU, but is as strict as a GPU. Its pointers fault when the host uses them, its
// operations refuse CPU tensors, its copies complete late (see stream.hpp), it has a random generator of its
// own, and it rounds to TF32 where that is allowed. These variables change it:
//   TEST_DEVICE_BYTES          its memory
//   TEST_DEVICE_SKIPS_EVENTS   waiting for an event does nothing, as if the caller had left the wait out
//   TEST_DEVICE_IS_WRONG       its matrix products are a little off

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <bit>
#include <cstdlib>
#include <mutex>
#include <set>

#include "skerry/plugin.hpp"
#include "stream.hpp"

namespace {

using at::Tensor;
using namespace test_device;

constexpr auto type = at::kPrivateUse1;
thread_local c10::DeviceIndex current_index = 0;
thread_local bool inside_kernel = false;

void* flip(const void* pointer) {
  constexpr uintptr_t bit = uintptr_t{1} << 62U;
  return std::bit_cast<char*>(reinterpret_cast<uintptr_t>(pointer) ^ bit);
}

struct Books {
  std::recursive_mutex mutex;
  std::map<const void*, int64_t> device_blocks;
  std::map<const void*, int64_t> pinned_blocks;
  int64_t in_use = 0;
  int64_t peak = 0;
  bool has_context = false;
};

Books& books() {
  static auto* const all = new Books;  // never destroyed: tensors may outlive statics
  return *all;
}

int64_t capacity() {
  const char* text = std::getenv("TEST_DEVICE_BYTES");
  return text == nullptr ? int64_t{1} << 32U : std::stoll(text);
}

void wait_for_device() {
  if (!inside_kernel) wait_until(stream_position());
}

struct DeviceMemory final : c10::DeviceAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    const std::scoped_lock lock(books().mutex);
    const auto size = static_cast<int64_t>(bytes);
    TORCH_CHECK_WITH(OutOfMemoryError, books().in_use + size <= capacity(),
                     "the test device is out of memory");
    void* block = c10::alloc_cpu(bytes + 1);
    books().device_blocks[block] = size;
    books().peak = std::max(books().peak, books().in_use += size);
    return {flip(block), block, &release, {type, current_index}};
  }
  static void release(void* block) {
    const std::scoped_lock lock(books().mutex);
    books().in_use -= books().device_blocks.extract(block).mapped();
    c10::free_cpu(block);
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(flip(to), flip(from), bytes);
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}
  void resetAccumulatedStats(c10::DeviceIndex /*index*/) override {}
  void resetPeakStats(c10::DeviceIndex /*index*/) override { books().peak = books().in_use; }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*index*/) override {
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0].current = books().in_use;
    stats.allocated_bytes[0].peak = books().peak;
    return stats;
  }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex /*index*/) override {
    TORCH_CHECK(books().has_context, "the test device's free memory was read before it had made its context");
    return {capacity() - books().in_use, capacity()};
  }
} device_memory;

struct PinnedMemory final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    const std::scoped_lock lock(books().mutex);
    void* block = c10::alloc_cpu(bytes + 1);
    books().pinned_blocks[block] = static_cast<int64_t>(bytes);
    return {block, block, &release, at::kCPU};
  }
  static void release(void* block) {
    const std::scoped_lock lock(books().mutex);
    books().pinned_blocks.erase(block);
    c10::free_cpu(block);
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
} pinned_memory;

at::Generator& own_generator() {
  static at::Generator generator = at::detail::createCPUGenerator();
  return generator;
}

// The CPU's kernels draw from the CPU's generator, so the two trade states for the length of a kernel.
void swap_generators() {
  at::Generator cpu = at::detail::getDefaultCPUGenerator();
  const Tensor state = cpu.get_state();
  cpu.set_state(own_generator().get_state());
  own_generator().set_state(state);
}

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  at::Allocator* getPinnedMemoryAllocator() const override { return &pinned_memory; }
  bool isPinnedPtr(const void* data) const override {
    const std::scoped_lock lock(books().mutex);
    return books().pinned_blocks.contains(data);
  }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*index*/) const override {
    return own_generator();
  }
};

struct Guard final : c10::impl::DeviceGuardImplInterface {
  at::DeviceType type() const override { return ::type; }
  c10::DeviceIndex deviceCount() const noexcept override { return 2; }
  at::Device getDevice() const override { return {::type, current_index}; }
  at::Device exchangeDevice(at::Device device) const override {
    return {::type, std::exchange(current_index, device.index())};
  }
  void setDevice(at::Device device) const override { current_index = device.index(); }
  void uncheckedSetDevice(at::Device device) const noexcept override { current_index = device.index(); }
  c10::Stream getStream(at::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, device);
  }
  c10::Stream getDefaultStream(at::Device device) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const override { return stream; }
  void record(void** event, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) *event = new int64_t;
    *static_cast<int64_t*>(*event) = stream_position();
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<int64_t*>(event);
  }
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}  // there is only one stream
  // Every third look finds that the device has got there.
  bool queryEvent(void* event) const override {
    static int64_t looks = 0;
    if (++looks % 3 != 0) return false;
    synchronizeEvent(event);
    return true;
  }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr && std::getenv("TEST_DEVICE_SKIPS_EVENTS") == nullptr)
      wait_until(*static_cast<int64_t*>(event));
  }
  void synchronizeStream(const c10::Stream& /*stream*/) const override { wait_for_device(); }
};

// The same memory, as a CPU tensor.
Tensor on_host(const Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  if (tensor.numel() == 0) return at::empty(tensor.sizes(), tensor.scalar_type());
  return at::from_blob(flip(tensor.const_data_ptr()), tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> dtype, std::optional<at::Layout> /*layout*/,
             std::optional<at::Device> device, std::optional<bool> /*pinned*/,
             std::optional<at::MemoryFormat> format) {
  const c10::DeviceGuard guard(device.value_or(type));
  return at::detail::empty_generic(sizes, &device_memory, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                   c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, std::optional<at::ScalarType> dtype,
                     std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
                     std::optional<bool> /*pinned*/) {
  const c10::DeviceGuard guard(device.value_or(type));
  return at::detail::empty_strided_generic(sizes, strides, &device_memory,
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           c10::dtype_or_default(dtype));
}

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): the signature is ATen's
const Tensor& resize_empty(const Tensor& self, at::IntArrayRef sizes,
                           std::optional<at::MemoryFormat> /*format*/) {
  if (self.sizes() == sizes) return self;
  TORCH_CHECK(self.numel() == 0, "the test device resizes only empty tensors");
  self.unsafeGetTensorImpl()->set_storage_keep_dtype(at::empty(sizes, self.options()).storage());
  self.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return self;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

Tensor copy_from(const Tensor& from, const Tensor& to, bool non_blocking) {
  const Tensor& host = from.is_cpu() ? from : to;
  const bool is_asynchronous = non_blocking && host.is_cpu() && host.is_pinned();
  if (is_asynchronous && to.is_cpu()) {
    queue_download(to, on_host(from));
    return to;
  }
  if (is_asynchronous) queue_upload(from);
  if (host.is_cpu() && !is_asynchronous) wait_for_device();
  on_host(to).copy_(on_host(from));
  return to;
}

Tensor copy_from_and_resize(const Tensor& from, const Tensor& to) {
  return copy_from(from, resize_empty(to, from.sizes(), {}), false);
}

// The host must wait for a number, and for a result whose shape depends on the values.
bool needs_wait(const c10::OperatorHandle& op, at::ArrayRef<c10::IValue> arguments) {
  if (op.schema().name() == "aten::index") {
    return std::ranges::any_of(arguments[1].toListRef(), [](const c10::IValue& index) {
      return index.isTensor() && index.toTensor().defined() && index.toTensor().scalar_type() == at::kBool;
    });
  }
  const auto& results = op.schema().returns();
  return op.hasTag(at::Tag::dynamic_output_shape) ||
         (!results.empty() && results[0].type()->kind() != c10::TypeKind::TensorType &&
          results[0].type()->kind() != c10::TypeKind::ListType);
}

// TF32 keeps 10 bits of each factor of a matrix product.
void round_factors(const c10::OperatorHandle& op, c10::IValue* arguments) {
  static const std::map<std::string, int> first_factor{
      {"aten::mm", 0}, {"aten::bmm", 0}, {"aten::addmm", 1}, {"aten::baddbmm", 1}};
  const auto product = first_factor.find(op.schema().name());
  if (product == first_factor.end()) return;
  const bool is_wrong = std::getenv("TEST_DEVICE_IS_WRONG") != nullptr;
  if (!is_wrong && !at::globalContext().allowTF32CuBLAS()) return;
  for (c10::IValue& argument : std::span(arguments + product->second, 2)) {
    if (argument.toTensor().scalar_type() != at::kFloat) continue;
    const Tensor rounded = at::empty(argument.toTensor().sizes(), argument.toTensor().options());
    on_host(rounded).copy_(on_host(argument.toTensor())).mul_(is_wrong ? 1.05 : 1);
    on_host(rounded).view(at::kInt).add_(0x1000).bitwise_and_(~0x1fff);
    argument = rounded;
  }
}

void fallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto check = [&](const Tensor& tensor) {
    TORCH_CHECK(!tensor.defined() || !tensor.is_cpu() || tensor.dim() == 0, op.schema().name(),
                " got tensors on both the test device and the CPU");
  };
  const at::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, op.schema().arguments().size());
  for (const c10::IValue& argument : arguments) {
    if (argument.isTensor()) check(argument.toTensor());
    if (argument.isTensorList()) std::ranges::for_each(argument.toTensorVector(), check);
  }
  static const std::set<std::string> not_deterministic{"aten::_adaptive_avg_pool2d_backward",
                                                       "aten::_ctc_loss_backward"};
  if (not_deterministic.contains(op.schema().name())) at::Context::alertNotDeterministic(op.schema().name());
  if (needs_wait(op, arguments)) wait_for_device();
  books().has_context = true;
  round_factors(op, stack->data() + stack->size() - arguments.size());
  const bool was_inside = std::exchange(inside_kernel, true);
  const bool draws = !was_inside && op.hasTag(at::Tag::nondeterministic_seeded);
  if (draws) swap_generators();
  const auto leave = c10::make_scope_exit([&] {
    inside_kernel = was_inside;
    if (draws) swap_generators();
  });
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
}

const struct Installation {
  Installation() {
    c10::register_privateuse1_backend("test");
    c10::SetAllocator(type, &device_memory);
    at::RegisterPrivateUse1HooksInterface(new Hooks);
  }
} installation;

}  // namespace

// For the stand-in's Python module, which has no other way to its generator.
extern "C" [[gnu::visibility("default")]] void test_device_seed(int seed) {
  own_generator().set_current_seed(seed);
}

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard)

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize_empty);
  library.impl("_copy_from", copy_from);
  library.impl("_copy_from_and_resize", copy_from_and_resize);
  library.impl("_has_compatible_shallow_copy_type",
               [](const Tensor& /*self*/, const Tensor& /*from*/) { return true; });
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&fallback>());
}
