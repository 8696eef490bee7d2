#include "plan/packer.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "plan/pack_search.h"

namespace toposc {
namespace {

bool live_together(const Lifetime& a, const Lifetime& b) { return a.first <= b.last && b.first <= a.last; }

void check_packing(const std::vector<Lifetime>& buffers, const Packing& packing) {
  int64_t height = 0;
  int64_t bound = 0;
  int overlaps = 0;
  for (size_t i = 0; i < buffers.size(); ++i) {
    const int64_t top = packing.offsets[i] + buffers[i].bytes;
    int64_t live = 0;
    for (size_t j = 0; j < buffers.size(); ++j) {
      if (live_together(buffers[j], {buffers[i].first, buffers[i].first})) live += buffers[j].bytes;
      const int64_t shared = std::min(top, packing.offsets[j] + buffers[j].bytes) -
                             std::max(packing.offsets[i], packing.offsets[j]);
      if (j < i && shared > 0 && live_together(buffers[i], buffers[j])) ++overlaps;
    }
    height = std::max(height, top);
    bound = std::max(bound, live);
  }
  CHECK(overlaps == 0);
  CHECK(packing.height == height);
  CHECK(packing.lower_bound == bound);
}

int64_t below(std::mt19937& random, int64_t limit) { return static_cast<int64_t>(random() % limit); }

std::vector<Lifetime> random_buffers(std::mt19937& random, int64_t count, int64_t steps, int64_t unit) {
  std::vector<Lifetime> buffers(count);
  for (Lifetime& buffer : buffers) {
    buffer.first = below(random, steps);
    buffer.last = buffer.first + below(random, 1 + below(random, steps));
    buffer.bytes = unit * below(random, 12);
  }
  return buffers;
}

// Cuts a rectangle of time and memory into buffers, which therefore fit it with no byte to spare.
std::vector<Lifetime> jigsaw(std::mt19937& random, size_t count, int64_t height) {
  std::vector<Lifetime> pieces = {{0, 99, height}};
  while (pieces.size() < count) {
    Lifetime& piece = pieces[random() % pieces.size()];
    Lifetime rest = piece;
    if (random() % 2 == 0 && piece.first < piece.last) {
      piece.last = piece.first + below(random, piece.last - piece.first);
      rest.first = piece.last + 1;
    } else {
      piece.bytes = below(random, piece.bytes + 1);
      rest.bytes -= piece.bytes;
    }
    pieces.push_back(rest);
  }
  return pieces;
}

// Drops the buffers from above, in every order.
int64_t least_height(const std::vector<Lifetime>& buffers) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<int64_t> tops(buffers.size());
  int64_t least = INT64_MAX;
  do {
    for (size_t i = 0; i < order.size(); ++i) {
      int64_t offset = 0;
      for (size_t j = 0; j < i; ++j) {
        if (live_together(buffers[order[i]], buffers[order[j]])) offset = std::max(offset, tops[j]);
      }
      tops[i] = offset + buffers[order[i]].bytes;
    }
    least = std::min(least, *std::ranges::max_element(tops));
  } while (std::ranges::next_permutation(order).found);
  return least;
}

TEST_CASE("nothing takes no room") {
  CHECK(pack_buffers({}).height == 0);
  const std::vector<Lifetime> empty = {{0, 3, 0}, {2, 2, 0}};
  CHECK(pack_buffers(empty).height == 0);
}

TEST_CASE("a buffer is still live at its last step") {
  CHECK(pack_buffers(std::vector<Lifetime>{{0, 1, 64}, {1, 2, 32}}).height == 96);
  CHECK(pack_buffers(std::vector<Lifetime>{{0, 1, 64}, {2, 2, 32}}).height == 64);
}

TEST_CASE("random buffers never overlap, and stay aligned") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const std::vector<Lifetime> buffers = random_buffers(random, 1 + seed, 1 + below(random, 70), 64);

    const Packing normal = pack_buffers(buffers, PackingEffort::Normal);

    check_packing(buffers, normal);

    CHECK(
        std::ranges::all_of(normal.offsets, [](int64_t offset) { return offset >= 0 && offset % 64 == 0; }));
    CHECK(pack_buffers(buffers).offsets == normal.offsets);
  }
}

TEST_CASE("a jigsaw is put back together") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const std::vector<Lifetime> pieces = jigsaw(random, 60, 1 << 20);
    const Packing packing = pack_buffers(pieces, PackingEffort::Thorough);
    check_packing(pieces, packing);
    CHECK(packing.height == 1 << 20);
  }
}

TEST_CASE("the search finds the least height that trying every order finds") {
  for (unsigned seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const std::vector<Lifetime> buffers = random_buffers(random, 6, 6, 1);
    const int64_t least = least_height(buffers);
    for (const packing::Problem& problem : packing::independent_problems(buffers)) {
      const packing::Placement missed;
      CHECK(packing::search(problem, least, INT64_MAX).value_or(missed).height <= least);
    }
  }
}

TEST_CASE("where the bound cannot be reached, the least height is") {
  const std::vector<Lifetime> buffers = {{0, 0, 2}, {0, 1, 2}, {1, 2, 1}, {1, 3, 1},
                                         {2, 3, 1}, {2, 2, 1}, {3, 4, 2}, {4, 4, 2}};
  const Packing packing = pack_buffers(buffers, PackingEffort::Thorough);
  check_packing(buffers, packing);
  CHECK(packing.lower_bound == 4);
  CHECK(packing.height == 5);
  CHECK(least_height(buffers) == 5);
}

TEST_CASE("a deep training step packs to its bound") {
  constexpr int64_t kLayers = 20'000;
  std::vector<Lifetime> buffers;
  for (int64_t layer = 0; layer < kLayers; ++layer) {
    const int64_t backward = 2 * kLayers - layer;
    buffers.push_back({layer, backward, 64 * (1 + layer % 7)});
    buffers.push_back({backward, backward + 1, 64 * (1 + layer % 5)});
  }
  const Packing packing = pack_buffers(buffers);
  CHECK(packing.height <= packing.lower_bound + packing.lower_bound / 500);
}

}  // namespace
}  // namespace toposc
