// Finds runs of stages that can work tile by tile along one axis: each needs, of the values made before it
// in the run, only the tile that was just made. Samples of a batch, rows of a matrix product and of the
// softmax after it, and heads of an attention are all such axes.
#pragma once

#include "tensor/dataflow.h"

namespace toposc::tensor {

// How an access moves through a value as a stage's axis does: over `span` elements of one of the value's
// axes, in order, from `base`, which depends only on the loops around the stage.
struct Sweep {
  int value_axis = 0;
  int64_t span = 0;
  Index base{};
  bool operator==(const Sweep&) const = default;
};

struct Access {
  ValueId value = 0;
  bool is_store = false;
  VariableSet variables = 0;
  int64_t bytes = 0;
  std::optional<Index> slot;                 // Its first index, if only the loops around the stage move that.
  std::vector<std::optional<Sweep>> sweeps;  // By the stage's axis.
};

struct Link {
  enum class Role : uint8_t {
    Tiled,
    Summed,  // The axis is reduced: tiles add to a total, which is whole only after the loop.
    Before,  // Needs nothing of the loop, and runs ahead of it.
    After,
  };
  Role role = Role::Before;
  int axis = -1;
  // Tile t of the chain's T takes the points [t * step + offset, (t + 1) * step + offset + extra) of this
  // axis, where step is T * span / Chain::extent. Only a window has an offset or an extra. Its tiles overlap
  // and overhang, as the rows that a convolution reads do, and so all that it makes stays in the loop.
  int64_t span = 0;
  int64_t offset = 0;
  int64_t extra = 0;
  bool is_window = false;

  bool is_inside() const { return role == Role::Tiled || role == Role::Summed; }
};

// A link for each statement from `first` on.
struct Chain {
  int first = 0;
  int64_t extent = 0;
  std::vector<Link> links;
  int64_t largest_bytes = 0;  // That one of its stages makes.
};

class ChainFinder {
 public:
  ChainFinder(Program& program, const Block& block, const Dataflow& flow);

  // The longest chain, of at most `longest` statements, that starts on that axis of that stage.
  Chain grow(int first, int axis, int longest) const;

  // The same for the chains that end there, and have windows.
  std::vector<Chain> grow_backward(int last, int axis) const;

  bool can_tile(int position, int axis) const;

  const std::vector<Access>& accesses(int position) const { return accesses_[position]; }
  // The position in the chain of the tiled stage that writes the value, if one does.
  std::optional<int> writer_in(const Chain& chain, ValueId value) const;
  // Whether nothing needs more of the value than one tile, given that the chain ends at `last`.
  std::optional<Sweep> sweep_if_local(const Chain& chain, ValueId value, int last) const;

 private:
  std::optional<Sweep> sweep_of(int position, int axis, ValueId value, bool is_store) const;
  int axis_matching(int position, ValueId value, bool is_store, const std::optional<Sweep>& sweep) const;
  bool is_worth_summing(const Chain& chain, int position) const;
  bool overwrites(int position, int before) const;
  Link link_for(const Chain& chain, int position) const;
  std::optional<Link> window_for(const Chain& chain) const;
  bool widen(Link& window, int& value_axis, ValueId value, const Nest& reader, const Link& read_along) const;
  int follow(const Chain& chain, int position) const;
  int axis_wanted_later(const Chain& chain, int position) const;

  Program& program_;
  const Block& block_;
  const Dataflow& flow_;
  std::vector<std::vector<Access>> accesses_;
  std::vector<int64_t> bytes_made_;
  std::vector<VariableSet> masked_axes_;
};

}  // namespace toposc::tensor
