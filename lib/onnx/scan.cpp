#include "onnx/scan.h"

#include <set>

#include "graph/algebra.h"
#include "onnx/terms.h"

namespace toposc::onnx {

Terms scan(const Terms& carries, const Terms& sequences, const ScanBody& body) {
  Draft& draft = sequences.front().draft();
  const int index = draft.add_body(carries.size());
  Terms results;
  {
    const Draft::Inside inside(draft, index);
    Terms arguments;
    for (const Term carry : carries)
      arguments.push_back(draft.opaque(DraftNode::Kind::Argument, carry.type()));
    for (const Term sequence : sequences) {
      const Type slice{sequence.dtype(), sizes_between(sequence, 1, sequence.rank())};
      arguments.push_back(draft.opaque(DraftNode::Kind::Argument, slice));
    }
    draft.body(index).arguments = arguments;
    // Each result is a node of its own, whose name the graph file then knows it by.
    for (const Term result : body(arguments)) results.push_back(draft.named_copy(result));
  }
  for (size_t i = 0; i < carries.size(); ++i) {
    if (results.at(i).type() != carries[i].type())
      fail("expected a carried value to stay ", carries[i].type(), ", found ", results[i].type());
  }
  const Term loop = draft.opaque(DraftNode::Kind::Scan, {DType::Bool, {0}});
  loop.node().operands = lang::joined(lang::joined(carries, sequences), results);
  loop.node().index = index;
  Terms finals;
  for (size_t i = 0; i < results.size(); ++i) {
    Type type = results[i].type();
    if (i >= carries.size()) type.shape.insert(type.shape.begin(), sequences[0].size(0));
    finals.push_back(draft.opaque(DraftNode::Kind::Result, type));
    finals.back().node().operands = {loop};
    finals.back().node().index = static_cast<int>(i);
  }
  return finals;
}

std::vector<Terms> find_captures(Draft& draft, const std::vector<int>& uses) {
  std::vector<Terms> captures(draft.body_count());
  std::set<std::pair<int, int>> seen;
  for (int id = 0; id < draft.size(); ++id) {
    if (uses[id] == 0) continue;
    for (const Term operand : draft.node(id).operands) {
      if (!operand) continue;
      // A body comes after those around it, so this passes over a scan's own results.
      for (int body = draft.node(id).body; body > operand.node().body; body = draft.body(body).outer) {
        if (seen.emplace(body, operand.id()).second) captures[body].push_back(operand);
      }
    }
  }
  return captures;
}

}  // namespace toposc::onnx
