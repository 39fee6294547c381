#pragma once

#include "engine/local_node.hpp"
#include "engine/step_event.hpp"

namespace skerry {

/// A node of an asynchronous run that this rank hosts. It may be anywhere in its round when the ranks meet,
/// so how far it has come, and the records of those updates, are state like its weights.
class AsyncNode {
 public:
  AsyncNode(int id, const LocalNode::Host& host, const ModelState& initial, StageContext& context);

  LocalNode& local() { return node_; }
  const LocalNode& local() const { return node_; }

  /// The model that its round started from. Unlike its own, this does not depend on how far ranks run ahead.
  const ModelState& round_start() const { return start_; }

  /// The updates that it has made of its round.
  int64_t progress() const { return *progress_.const_data_ptr<int64_t>(); }

  /// Starts a round from the server's model, which message() now holds.
  void restart(const Event& reply);

  /// Makes the next updates of its round. After the last of them, message() is ready. This waits for the
  /// device.
  void work(const Round& round, int64_t count, const std::function<void(LocalNode&)>& compute);

  /// What goes to the server, and then what comes back. It lies in the node's own memory.
  const ModelState& message() const { return node_.replica().state(); }

  /// Under a quorum: goes on to its next update.
  void go_on() { progress_.zero_(); }

  /// Under a quorum, each of these moves one fragment, and the buffers go with the first. pull() puts it in
  /// the outbox, from which sent() gives a packed copy. offer() puts the server's into round_start(), from
  /// which take() brings it into the node's own weights.
  void pull(const Event& event);
  ModelState sent(int fragment) const { return fragment_of(outbox_, fragment); }
  void offer(const Event& event, const ModelState& packed);
  void take(int fragment) { set_fragment(message(), fragment, fragment_of(start_, fragment)); }

  /// Of the round that it has completed.
  void report(const Event& event, std::vector<Update>& updates) const;

  /// The tokens of this node that count from this event on: its own arrival, or one between its region's
  /// server and the global one.
  int64_t count_tokens(const Event& event);

 private:
  int64_t tokens(const Round& round) const;
  void store(const StepRecord& record, int64_t place);
  void form_message(const Round& round);
  ModelState fragment_of(const ModelState& whole, int fragment) const;
  void set_fragment(const ModelState& whole, int fragment, const ModelState& packed) const;

  const RunSpec* spec_;
  LocalNode node_;
  SeriesColumns columns_;
  ModelState start_;
  ModelState outbox_;
  Tensor progress_;   // on the CPU, like the next two
  Tensor records_;    // a row for each update
  Tensor uncounted_;  // its tokens that wait at its region's server, and those on their way from there
};

}  // namespace skerry
