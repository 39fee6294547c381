#include "launch/cuda_info.hpp"

#include "helpers.hpp"

namespace skerry {
namespace {

TEST(CudaTargets, TellWhichCardsABuildRunsOn) {
  const CudaTargets targets(
      "  - NVCC architecture flags: -gencode;arch=compute_75,code=sm_75;-gencode;arch=compute_80,code=sm_80;"
      "-gencode;arch=compute_90a,code=sm_90a;-gencode;arch=compute_120,code=compute_120\n");
  EXPECT_EQ(targets.describe(), "sm_75, sm_80, sm_90, compute_120");
  for (const int card : {75, 80, 89, 90, 120, 130}) EXPECT_TRUE(targets.can_run_on(card)) << card;
  for (const int card : {61, 70, 100}) EXPECT_FALSE(targets.can_run_on(card)) << card;
  EXPECT_TRUE(CudaTargets("a build that does not say").can_run_on(70));
}

}  // namespace
}  // namespace skerry
