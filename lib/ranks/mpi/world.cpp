// MPI's default handler ends the job on any error, so no status is checked.
#include <malloc.h>
#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <deque>

#include "ranks/ranks.h"

namespace toposc {
namespace {

// Summing takes copies of what is summed, which no plan counts. So sums go a few pieces at a time.
constexpr int64_t kPieceBytes = 1 << 20;
constexpr size_t kPiecesAtOnce = 2;

int ranks_in(MPI_Comm group) {
  int size = 0;
  MPI_Comm_size(group, &size);
  return size;
}

// mpirun binds ranks to processors that are either the same or apart, so the first tells which.
int count_neighbours() {
  cpu_set_t allowed = {};
  sched_getaffinity(0, sizeof allowed, &allowed);
  int first = 0;
  while (first < CPU_SETSIZE && !CPU_ISSET(first, &allowed)) ++first;
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm neighbours = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  MPI_Comm_split(machine, first, 0, &neighbours);
  const int count = ranks_in(neighbours);
  MPI_Comm_free(&neighbours);
  MPI_Comm_free(&machine);
  return count;
}

class MpiWorld final : public Ranks {
 public:
  MpiWorld() {
    // Otherwise each of MPI's copies is mapped afresh, and its page faults take longer than the sum.
    mallopt(M_MMAP_THRESHOLD, 2 * kPieceBytes);
    mallopt(M_TRIM_THRESHOLD, 8 * kPieceBytes);
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    count_ = ranks_in(MPI_COMM_WORLD);
    neighbours_ = count_neighbours();
  }

  int rank() const override { return rank_; }
  int count() const override { return count_; }
  int neighbours() const override { return neighbours_; }

  void sum(std::span<double> values) override {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_DOUBLE, MPI_SUM,
                  MPI_COMM_WORLD);
  }

  void broadcast(std::span<std::byte> bytes, int from) override {
    for (int64_t at = 0; at < std::ssize(bytes); at += kPieceBytes) {
      MPI_Bcast(&bytes[at], static_cast<int>(std::min(kPieceBytes, std::ssize(bytes) - at)), MPI_BYTE, from,
                MPI_COMM_WORLD);
    }
  }

  void leave() override { MPI_Finalize(); }

  void start_sum(const Type& type, std::byte* data) override {
    for (int64_t at = 0; at < type.bytes(); at += kPieceBytes) {
      const int64_t bytes = std::min(kPieceBytes, type.bytes() - at);
      pieces_.push_back({{data + at, data + at + bytes}, type.dtype, at + bytes == type.bytes()});
    }
    ++unfinished_;
  }

  size_t advance() override {
    while (!pieces_.empty()) {
      for (; travelling_ < std::min(kPiecesAtOnce, pieces_.size()); ++travelling_) send(pieces_[travelling_]);
      int is_done = 0;
      MPI_Test(&pieces_.front().request, &is_done, MPI_STATUS_IGNORE);
      if (is_done == 0) break;
      unfinished_ -= pieces_.front().is_last ? 1 : 0;
      pieces_.pop_front();
      --travelling_;
    }
    return unfinished_;
  }

 private:
  struct Piece {
    std::span<std::byte> bytes;
    DType dtype;
    bool is_last;  // Of its sum.
    MPI_Request request = MPI_REQUEST_NULL;
    std::vector<std::byte> copy;
  };

  // Open MPI sums in place only by a tree, whose root's traffic grows with the number of ranks.
  static void send(Piece& piece) {
    piece.copy.assign(piece.bytes.begin(), piece.bytes.end());
    MPI_Iallreduce(
        piece.copy.data(), piece.bytes.data(), static_cast<int>(piece.bytes.size() / size_of(piece.dtype)),
        piece.dtype == DType::F64 ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &piece.request);
  }

  int rank_ = 0;
  int count_ = 1;
  int neighbours_ = 1;
  std::deque<Piece> pieces_;
  size_t travelling_ = 0;  // The first so many pieces.
  size_t unfinished_ = 0;  // Sums.
};

}  // namespace

extern "C" [[gnu::visibility("default")]] void toposc_join_mpi(std::unique_ptr<Ranks>& ranks) {
  ranks = std::make_unique<MpiWorld>();
}

}  // namespace toposc
