#pragma once

#include <algorithm>
#include <functional>
#include <optional>

#include "engine/team.hpp"
#include "measure/replicas.hpp"
#include "models/model_runner.hpp"
#include "spec/run_spec.hpp"

namespace skerry {

struct Score {
  double loss = 0;
  double accuracy = 0;    ///< NaN unless the model gives one
  bool is_empty = false;  ///< no example had a scored target, so both are NaN
};

struct ClientScore {
  int64_t client;
  Score score;
};

struct Evaluation {
  Score global;                ///< of Replicas::model()
  std::optional<Score> local;  ///< of node 0's, if it is live
  std::optional<Score> master{};
  std::vector<ClientScore> clients{};  ///< of Replicas::model(), on each one's own examples
};

/// Scores models on the run's validation examples, which the ranks share out.
class Evaluator {
 public:
  /// A rank of `world` that has a team shares its examples with that in turn.
  Evaluator(const RunSpec& spec, const ModelRunner& runner, int64_t micro_batch, const World& world,
            Team* team = nullptr);

  /// All ranks call this and get the result, which does not depend on how many they are. There is none if
  /// `give_up`, which is asked between batches, says so on any rank. `master` is the master's weights, if
  /// there is one.
  std::optional<Evaluation> evaluate(Replicas& replicas, const Tensor& master,
                                     const std::function<bool()>& give_up) const;

  /// The same for one model.
  std::optional<Score> score(const ModelState& model, const std::function<bool()>& give_up) const;

  /// A helper's part, given the details of the order. `room` receives the model.
  void help(const std::string& details, const ModelState& room, const std::function<bool()>& give_up) const;

 private:
  /// Data, of which this many examples are scored if it has them.
  struct Sample {
    SharedDataset data;
    int64_t examples;
    int64_t batch_size;

    int64_t count() const { return std::min(examples, data->size()); }
  };

  /// A stretch of the batches of the whole validation data, or of the clients' samples.
  struct Stretch {
    bool is_of_clients = false;
    int64_t first = 0;
    int64_t end = 0;

    Stretch share(int64_t i, int64_t count) const {
      return {is_of_clients, first + (end - first) * i / count, first + (end - first) * (i + 1) / count};
    }
    static auto fields(auto& self) { return std::tie(self.is_of_clients, self.first, self.end); }
  };

  const std::vector<Sample>& samples_of(bool is_of_clients) const {
    return is_of_clients ? client_samples_ : whole_;
  }
  std::vector<std::pair<size_t, int64_t>> batches_of(bool is_of_clients) const;
  std::vector<double> measure(const ModelState& model, const Stretch& stretch,
                              const std::function<bool()>& give_up) const;
  std::vector<double> measure_in_team(const ModelState& model, const Stretch& stretch,
                                      const std::function<bool()>& give_up) const;
  std::optional<std::vector<Score>> scores(const ModelState& model, bool is_of_clients,
                                           const std::function<bool()>& give_up) const;

  std::vector<Sample> whole_;  // just one
  std::vector<int64_t> clients_;
  std::vector<Sample> client_samples_;
  const ModelLayout* layouts_;
  Key load_key_;
  Key pass_key_;
  const ModelRunner* runner_;
  const World* world_;
  Team* team_;
};

}  // namespace skerry
