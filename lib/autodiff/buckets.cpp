#include "autodiff/buckets.h"

#include <algorithm>
#include <map>

#include "autodiff/derivative.h"
#include "graph/algebra.h"
#include "graph/ranks.h"

namespace toposc::lang {
namespace {

// More buckets hide more of the traffic and take less memory, but a small one is mostly latency.
constexpr int64_t kWantedBuckets = 8;
constexpr int64_t kSmallestBucketBytes = 256 << 10;
constexpr int64_t kLargestBucketBytes = 16 << 20;
constexpr int64_t kAlignedCount = 16;

class Buckets {
 public:
  explicit Buckets(const Values& weights) : builder_(weights.front().builder()), gradients_(weights.size()) {
    int64_t bytes = 0;
    for (const Value weight : weights) bytes += weight.count() * size_of(widened(weight.dtype()));
    full_bytes_ = std::clamp(bytes / kWantedBuckets, kSmallestBucketBytes, kLargestBucketBytes);
  }

  void add(size_t weight, Value gradient) {
    gradient = gradients_[weight] = cast(gradient, widened(gradient.dtype()));
    Bucket& bucket = open_[gradient.dtype()];
    bucket.weights.push_back(weight);
    bucket.bytes += gradient.type().bytes();
    if (bucket.bytes >= full_bytes_) close(bucket);
  }

  Values finish() && {
    for (auto& [dtype, bucket] : open_) {
      if (!bucket.weights.empty()) close(bucket);
    }
    return std::move(gradients_);
  }

 private:
  struct Bucket {
    std::vector<size_t> weights;
    int64_t bytes = 0;
  };

  void close(Bucket& bucket) {
    // Odd sizes go last, so that the others start on a cache line.
    std::ranges::sort(bucket.weights, {}, [&](size_t weight) {
      return std::pair(gradients_[weight].count() % kAlignedCount != 0, weight);
    });
    Values parts;
    for (const size_t weight : bucket.weights) parts.push_back(gradients_[weight]);
    const int origin = builder_.origin();
    builder_.begin({.name = cat("bucket.", closed_++), .op = "all_reduce", .phase = Phase::Backward});
    const Values sums = sum_over_ranks(parts);
    builder_.resume(origin);
    for (size_t i = 0; i < sums.size(); ++i) gradients_[bucket.weights[i]] = sums[i];
    bucket = {};
  }

  Builder& builder_;
  Values gradients_;
  int64_t full_bytes_ = 0;
  std::map<DType, Bucket> open_;
  int closed_ = 0;
};

}  // namespace

Values gradients_over_ranks(Value loss, const Values& weights) {
  if (weights.empty()) return {};
  Buckets buckets(weights);
  const Value share = reshape(rank_share(loss.builder(), loss.dtype()), loss.shape());
  pull_back({loss}, {share}, weights, [&](size_t weight, Value gradient) { buckets.add(weight, gradient); });
  return std::move(buckets).finish();
}

}  // namespace toposc::lang
