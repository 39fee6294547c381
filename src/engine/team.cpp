#include "engine/team.hpp"

namespace skerry {
namespace {

struct MemberReport {
  std::string result;
  std::string stop_reason;

  static auto fields(auto& self) { return std::tie(self.result, self.stop_reason); }
};

}  // namespace

Team::Team(const World& members, TransportSettings settings, std::function<std::string()> own_stop_reason)
    : members_(&members),
      collectives_(members, settings),
      gradient_sum_(members),
      own_stop_reason_(std::move(own_stop_reason)) {}

void Team::summon(const Order& order) const {
  members_->from_root([&] { return order; });
}

Team::Order Team::await() const {
  return members_->from_root([] { return Order(); });
}

std::vector<std::string> Team::work_on(const ModelState& model, const std::function<std::string()>& work) {
  std::vector<std::string> results;
  try {
    members_->together([&] {
      for (const Tensor& part : model.parts()) collectives_.broadcast(part, /*root=*/0);
      for (MemberReport& report : members_->all_gather(MemberReport{work(), own_stop_reason_()})) {
        results.push_back(std::move(report.result));
        if (stop_reason_.empty()) stop_reason_ = report.stop_reason;
      }
    });
  } catch (const SharedError& error) {
    // The other nodes have yet to hear of it.
    if (members_->is_root()) throw Error(error.code(), error.what());
  }
  return results;
}

}  // namespace skerry
