#include "stream.hpp"

#include <deque>
#include <mutex>

#include "skerry/stage.hpp"

namespace test_device {
namespace {

using at::Tensor;

struct Copy {
  Tensor host;
  Tensor values;
  bool is_download;
};

struct Stream {
  std::mutex mutex;
  std::deque<Copy> pending;
  int64_t completed = 0;
  int64_t waits = 0;
};

Stream& stream() {
  static auto* const one = new Stream;  // never destroyed: tensors may outlive statics
  return *one;
}

void queue(Copy copy) {
  const std::scoped_lock lock(stream().mutex);
  stream().pending.push_back(std::move(copy));
}

Tensor bytes_of(const Tensor& tensor) { return tensor.contiguous().view(-1).view(at::kByte); }

// As the last stage, it records how often the host has waited up to the end of each step.
class CountWaits final : public skerry::Stage {
 public:
  explicit CountWaits(skerry::Setup& setup)
      : waits_(setup.series("waits", skerry::SeriesType::integer, "the rank's waits for the device so far")) {
  }

  void step(skerry::Node& node) override { node.record(waits_, static_cast<double>(waits_so_far())); }

 private:
  skerry::Series waits_;
};

// Makes the mistake of filling a pinned buffer again without waiting for its upload.
class ReusePinned final : public skerry::Stage {
 public:
  explicit ReusePinned(skerry::Setup& /*setup*/) {}

  void step(skerry::Node& node) override {
    const Tensor pinned = at::ones({4}).pin_memory();
    node.grads().narrow(0, 0, 4).copy_(pinned, /*non_blocking=*/true);
    pinned.zero_();
  }
};

const skerry::RegisterStage<ReusePinned> careless("reuse-pinned", "changes a buffer that is being uploaded");
const skerry::RegisterStage<CountWaits> stage("count-waits", "records the host's waits for the stand-in");

}  // namespace

void queue_download(const Tensor& to, const Tensor& values) { queue({to, values.clone(), true}); }

void queue_upload(const Tensor& from) { queue({from, from.clone(), false}); }

int64_t stream_position() {
  const std::scoped_lock lock(stream().mutex);
  return stream().completed + std::ssize(stream().pending);
}

void wait_until(int64_t position) {
  const std::scoped_lock lock(stream().mutex);
  ++stream().waits;
  while (stream().completed < position) {
    const Copy copy = std::move(stream().pending.front());
    stream().pending.pop_front();
    ++stream().completed;
    if (copy.is_download) {
      copy.host.copy_(copy.values);
    } else {
      TORCH_CHECK(at::equal(bytes_of(copy.host), bytes_of(copy.values)),
                  "a pinned buffer was changed while the test device was still reading it");
    }
  }
}

int64_t waits_so_far() {
  const std::scoped_lock lock(stream().mutex);
  return stream().waits;
}

}  // namespace test_device
