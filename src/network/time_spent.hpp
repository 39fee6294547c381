#pragma once

#include <array>
#include <cstdint>

namespace skerry {

/// What a node's time has gone to.
struct TimeSpent {
  int64_t computing_ns = 0;
  int64_t communicating_ns = 0;  ///< only the part that no computing hid
  int64_t waiting_ns = 0;        ///< for other nodes, for its link, or for a server's reply
  int64_t absent_ns = 0;
  int64_t bubble_ns = 0;  ///< the part of the waiting that a pipeline would have even on free links

  int64_t now_ns() const { return computing_ns + communicating_ns + waiting_ns + absent_ns; }
};

struct TimeShare {
  const char* name;
  int64_t TimeSpent::* nanoseconds;
};

inline constexpr std::array<TimeShare, 4> time_shares{{{"computing", &TimeSpent::computing_ns},
                                                       {"communicating", &TimeSpent::communicating_ns},
                                                       {"waiting", &TimeSpent::waiting_ns},
                                                       {"absent", &TimeSpent::absent_ns}}};

inline double to_seconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

}  // namespace skerry
