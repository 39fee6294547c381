#include "commands/doctor.hpp"

#include <torch/version.h>

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "base/python_bridge.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "comm/device_aware.hpp"
#include "comm/measured_network.hpp"
#include "comm/mpi_session.hpp"
#include "commands/scratch_runs.hpp"
#include "launch/cuda_info.hpp"
#include "launch/hardware.hpp"
#include "skerry/version.hpp"

namespace skerry {
namespace {

// How far a loss may be from the CPU's in fp32. TF32 keeps 10 bits of a product's inputs, and bf16 keeps 7.
constexpr double fp32_tolerance = 2e-4;
constexpr double tf32_tolerance = 5e-3;
constexpr double bf16_tolerance = 3e-2;

constexpr const char* python_model = R"(import torch

class Bigram(torch.nn.Embedding):
    def forward(self, batch):
        return torch.nn.functional.cross_entropy(super().forward(batch[0]).flatten(0, 1), batch[1].flatten())

def make(vocab):
    return Bigram(vocab, vocab)
)";

constexpr const char* device_remedy =
    "Check the GPU with nvidia-smi -q, and try another with --run.devices. If they all fail, do not trust "
    "this build's results on them";

void require_launch_options(const Config& config) {
  const std::vector<std::string> known{"run.device",  "run.devices", "run.cuda-aware",
                                       "run.threads", "run.timeout", "run.plugin"};
  for (const auto& [key, setting] : config) {
    if (std::ranges::find(known, key) == known.end())
      throw InputError("doctor takes only ", join(known), "; got ", key);
  }
}

class Doctor {
 public:
  Doctor(Config config, const World& world, Log& log)
      : config_(std::move(config)), options_(config_), run_(options_), world_(&world), log_(&log) {}

  bool examine_launch() {
    log_->line(concat("skerry ", version, ", LibTorch ", TORCH_VERSION, ", ", mpi_version()));
    check("The launcher's tasks form one MPI world", "Until that is fixed, start only one task", [&] {
      require_whole_world(world_->size());
      return counted(world_->size(), "rank");
    });
    check_network();
    return failures_ == 0;
  }

  bool examine_installation() {
    const bool has_devices =
        check("Each rank has a device", "Check with nvidia-smi that the job has its GPUs",
              [&] { return find_devices(); });
    if (built_with_cuda()) {
      check("NVRTC, which cuDNN's attention needs, compiles a kernel",
            "Install PyTorch again with its NVIDIA packages, or put NVRTC's folder in LD_LIBRARY_PATH",
            [this] {
              // LibTorch cannot describe its build where there is no driver.
              return concat(try_nvrtc(), device_.is_cuda() ? "; LibTorch has code for " +
                                                                 CudaTargets::of_this_build().describe()
                                                           : "");
            });
    }
    const bool has_folder =
        check("All ranks see the working directory",
              "Start this in a folder that all hosts share and can write to", [&] { return make_folder(); });
    if (has_devices && has_folder) {
      check_training();
      check_device_aware_mpi();
    } else {
      skip("Training, which needs the checks above to pass");
    }
    log_->line(failures_ == 0 ? concat("All checks passed on ", device_.is_cpu() ? "the CPU." : "the GPUs.")
                              : concat(counted(failures_, "check"), " failed."));
    return failures_ == 0;
  }

 private:
  // `work` returns what it found, and throws if the claim does not hold.
  bool check(const std::string& claim, const std::string& remedy, const std::function<std::string()>& work) {
    try {
      std::string finding;
      world_->together([&] { finding = work(); });
      log_->line(concat("ok      ", claim, finding.empty() ? "" : ": ", finding));
      return true;
    } catch (const SharedError& error) {
      log_->line(concat("FAILED  ", claim, ": ", error.what(), "\n        Remedy: ", remedy, "."));
      ++failures_;
      return false;
    }
  }

  void skip(const std::string& what) { log_->line("skipped " + what); }

  std::string find_devices() {
    const Hardware hardware = choose_hardware(run_, *world_);
    device_ = hardware.device;
    std::string text = hardware.reason.empty() ? "as set" : hardware.reason;
    for (int rank = 0; rank < world_->size(); ++rank)
      text +=
          concat("\n          rank ", rank, " on ", world_->hosts()[rank], ": ", hardware.device_names[rank]);
    return text;
  }

  void check_network() {
    if (world_->size() == 1)
      return skip("The network, since there is one rank; start this with mpirun -np 2");
    check("MPI connects the ranks", "Check the hosts' firewalls and MPI's choice of network interface", [&] {
      const MeasuredNetwork network = measure_network(*world_);
      return concat("latency ", format_seconds(network.latency_s), ", bandwidth ", std::setprecision(3),
                    network.bits_per_s / 1e9, " Gbit/s");
    });
  }

  std::string make_folder() {
    runs_.emplace(*world_);
    if (!fs::exists(runs_->text())) throw RunError(runs_->text().string(), " is not there");
    return "";
  }

  // A small GPT under DiLoCo, which takes the weights through an all-reduce, the master and a broadcast.
  Config small_run(const Values& changes) const {
    Values values{{"run.nodes", concat(std::max(4, world_->size()))},
                  {"run.steps", "12"},
                  {"run.cuda-aware", "false"},
                  {"strategy.kind", "diloco"},
                  {"diloco.every", "4"},
                  {"model.layers", "2"},
                  {"model.heads", "2"},
                  {"model.width", "64"},
                  {"model.context", "32"},
                  {"data.train", runs_->text()},
                  {"data.batch", "4"},
                  {"data.micro-batch", "2"},
                  {"optim.clip", "1"},
                  {"eval.examples", "8"},
                  {"correlation.every", "6"}};
    return with(with(config_, values), changes);
  }

  // Trains on all ranks, and compares the losses with those of ATen's fp32 kernels on one CPU.
  std::string compare_with_cpu(const std::string& name, const Values& experiment, const Values& changes,
                               double tolerance) const {
    const std::string reference = concat("reference-", checksum(format_ini(experiment)));
    runs_->train(reference, with(small_run(experiment), {{"run.device", "cpu"}, {"run.kernels", "plain"}}),
                 1);
    runs_->train(name, with(small_run(experiment), changes), world_->size());
    if (!world_->is_root()) return "";
    const Metrics expected = runs_->metrics(reference);
    const Metrics found = runs_->metrics(name);
    double largest = 0;
    for (const char* path : {"train/loss", "eval/global_loss"}) {
      for (size_t i = 0; i < expected.values(path).size(); ++i)
        largest = std::max(largest, std::abs(found.values(path).at(i) - expected.values(path)[i]));
    }
    if (largest > tolerance)
      throw RunError("a loss differs by ", largest, ", and at most ", tolerance, " is expected");
    return concat("losses within ", std::setprecision(2), largest, ", attention ",
                  found.attributes.at("attention"));
  }

  std::string compare_resumed() const {
    const Config config = small_run({{"model.dropout", "0.1"},
                                     {"run.precision", device_.is_cpu() ? "fp32" : "bf16"},
                                     {"run.stop-after", "11"}});
    runs_->train("unbroken", config, world_->size());
    runs_->train("resumed", with(config, {{"run.stop-after", "5"}}), world_->size());
    runs_->train("resumed", config, world_->size());
    const std::string difference =
        world_->is_root() ? runs_->first_difference("unbroken", "resumed", true) : "";
    if (!difference.empty()) throw RunError(difference, " differs");
    return "";
  }

  void check_training() {
    const auto check_precision = [&](const std::string& precision, double tolerance,
                                     const std::string& remedy) {
      check(concat("Training in ", precision, " follows the CPU reference"), remedy,
            [&] { return compare_with_cpu(precision, {}, {{"run.precision", precision}}, tolerance); });
    };
    check_precision("fp32", fp32_tolerance,
                    device_.is_cpu() ? "Set run.kernels to plain on this processor" : device_remedy);
    if (device_.is_cpu()) {
      skip("Training in tf32, which only a GPU has");
    } else {
      check_precision("tf32", tf32_tolerance, "Use another run.precision on this device");
    }
    check_precision("bf16", bf16_tolerance, "Use another run.precision on this device");

    check("Islands of two nodes follow the CPU reference",
          "If training in fp32 passed, MPI's communicators are at fault; try --mca pml ob1, or another MPI",
          [&] {
            return compare_with_cpu("islands", {{"strategy.kind", "fedavg"}, {"fedavg.island-size", "2"}}, {},
                                    fp32_tolerance);
          });
    check("A resumed run has the bits of an unbroken one",
          "Check that the disk has room. If it has, these devices do not repeat their bits, so compare runs "
          "only over several seeds",
          [&] { return compare_resumed(); });
    check_python();
  }

  void check_python() {
    if (!has_python_bridge()) return skip("A Python model, since this build has no Python bridge");
    check("A Python model follows the CPU reference",
          "Install numpy and this build's torch in its Python. For a CMake build, SKERRY_PYTHON can name "
          "another",
          [&] {
            const fs::path file = runs_->folder() / "bigram.py";
            if (world_->is_root()) write_atomically(file, python_model);
            return compare_with_cpu("python", {{"model.factory", file.string() + ":make"}}, {},
                                    fp32_tolerance);
          });
  }

  // This comes last, because an MPI that is wrong about itself may crash.
  void check_device_aware_mpi() {
    if (device_.is_cpu() || world_->size() == 1)
      return skip("CUDA-aware MPI, which needs two ranks with GPUs");
    if (!mpi_claims_device_memory(*world_) && !run_.cuda_aware) {
      return skip(
          "CUDA-aware MPI, which this MPI does not offer; syncs go through the host. For conda's Open MPI, "
          "OMPI_MCA_opal_cuda_support=true turns it on");
    }
    log_->line("        Probing CUDA-aware MPI. If this crashes, leave run.cuda-aware at false.");
    check("CUDA-aware MPI follows the CPU reference", "Leave run.cuda-aware at false",
          [&] { return compare_with_cpu("cuda-aware", {}, {{"run.cuda-aware", "true"}}, fp32_tolerance); });
  }

  Config config_;
  Options options_;
  RunSettings run_;
  const World* world_;
  Log* log_;
  at::Device device_ = at::kCPU;
  std::optional<ScratchRuns> runs_;
  int failures_ = 0;
};

}  // namespace

bool doctor(const Config& config, bool only_launch, const World& world, Log& log) {
  require_launch_options(config);
  Doctor doctor(config, world, log);
  const bool is_launched = doctor.examine_launch();
  return only_launch ? is_launched : doctor.examine_installation();
}

}  // namespace skerry
