#include <algorithm>
#include <cmath>

#include "onnx/node.h"
#include "onnx/triangle.h"

namespace toposc::onnx {
namespace {

Term convert_constant(Node& node) {
  Draft& draft = node.draft;
  if (node.has("value_float")) return draft.scalar(DType::F32, node.get<double>("value_float"));
  if (node.has("value_floats")) return real_list(draft, node.get<Floats>("value_floats"), DType::F32);
  if (node.has("value_int"))
    return draft.full({}, Scalar::integer(DType::I64, node.get<int64_t>("value_int")));
  if (node.has("value_ints")) return integer_list(draft, node.get<Ints>("value_ints"));
  if (node.has("value_string") || node.has("value_strings")) fail("strings are not supported");
  const auto value = node.get<Tensor>(node.has("sparse_value") ? "sparse_value" : "value");
  const Term mask = unstored_mask(draft, value);
  return mask ? mask : draft.constant(value);
}

Term convert_constant_of_shape(Node& node) {
  const Tensor value = node.has("value") ? node.get<Tensor>("value") : Tensor({DType::F32, {1}});
  if (value.count() != 1) fail("expected 'value' to be one number, found ", value.type());
  return node.draft.full(node.known_integers(0), value.at(0));
}

Term convert_shape(Node& node) {
  const int64_t rank = node[0].rank();
  const auto place = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const int start = place(node.integer("start", 0));
  return integer_list(node.draft,
                      sizes_between(node[0], start, std::max(start, place(node.integer("end", rank)))));
}

Term convert_range(Node& node) {
  const auto bound = [&](size_t index) { return node.known_scalar(index).as_real(); };
  return node.draft.call(
      "arange", {},
      {{"start", bound(0)}, {"stop", bound(1)}, {"step", bound(2)}, {"dtype", node[0].dtype()}});
}

Term convert_reshape(Node& node) {
  Shape shape = node.known_integers(1);
  const bool allows_zero = node.flag("allowzero");
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && !allows_zero) shape[axis] = node[0].size(axis);
  }
  return reshape(node[0], shape);
}

Term convert_flatten(Node& node) {
  const Term x = node[0];
  const int64_t given = node.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : x.axis(given);
  if (axis == 1 && x.rank() > 1) return x.rank() == 2 ? x : op("flatten", {x}, {{"start_dim", 1}});
  return reshape(x,
                 {element_count(sizes_between(x, 0, axis)), element_count(sizes_between(x, axis, x.rank()))});
}

Term convert_squeeze(Node& node) {
  const std::optional<Ints> axes = node.integers_from(1, "axes");
  return axes ? op("squeeze", {node[0]}, {{"axis", *axes}}) : op("squeeze", {node[0]});
}

Term convert_unsqueeze(Node& node) {
  const std::optional<Ints> axes = node.integers_from(1, "axes");
  if (!axes) fail("its axes are missing");
  return op("expand_dims", {node[0]}, {{"axis", *axes}});
}

Term convert_transpose(Node& node) {
  Ints reversed = ints_between(0, node[0].rank());
  std::ranges::reverse(reversed);
  return transpose(node[0], node.integers("perm", reversed));
}

Term convert_split(Node& node) {
  const int64_t axis = node.integer("axis", 0);
  const int64_t total = node[0].size(axis);
  const int64_t count = std::ssize(node.definition.outputs);
  if (count == 0 || node.integer("num_outputs", count) != count)
    fail("'num_outputs' is not its number of outputs");
  Ints sizes;
  const int64_t chunk = ceil_div(total, count);
  for (int64_t i = 0; i < count; ++i) sizes.push_back(std::clamp<int64_t>(total - (i * chunk), 0, chunk));
  sizes = node.integers_from(1, "split").value_or(sizes);
  int64_t start = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t stop = start + checked_size(sizes[i], "a part's size");
    node.give(i, slice(node[0], axis, start, stop));
    start = stop;
  }
  if (start != total) fail("the sizes ", to_string(sizes), " do not add up to ", total);
  return {};
}

Term convert_slice(Node& node) {
  const Ints starts = node.integers_from(1, "starts").value_or(Ints{});
  const Ints ends = node.integers_from(2, "ends").value_or(Ints{});
  const Ints axes = node.integers_from(3, "axes").value_or(ints_between(0, std::ssize(starts)));
  const Ints steps = node.integers_from(4, "steps").value_or(Ints(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    fail("its starts, ends, axes and steps differ in length");
  }
  Term x = node[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    // Unlike Python, ONNX moves a start that is before the first element onto it, even to step backward.
    x = slice(x, axes[i], std::max(starts[i], -x.size(axes[i])), ends[i], steps[i]);
  }
  return x;
}

Term padded(Term x, const Ints& axes, const Ints& pads, const std::string& mode, double value) {
  if (pads.size() != 2 * axes.size()) fail("expected ", 2 * axes.size(), " pads, found ", pads.size());
  Ints changed;
  Ints before;
  Ints after;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (pads[i] == 0 && pads[axes.size() + i] == 0) continue;
    changed.push_back(axes[i]);
    before.push_back(pads[i]);
    after.push_back(pads[axes.size() + i]);
  }
  if (changed.empty()) return x;
  return op("pad", {x},
            {{"before", before}, {"after", after}, {"axis", changed}, {"mode", mode}, {"value", value}});
}

Term convert_pad(Node& node) {
  const Strings modes{"constant", "reflect", "replicate", "circular"};
  const size_t mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Ints pads = node.integers_from(1, "pads").value_or(Ints{});
  const Ints axes = node.integers_from(3, "axes").value_or(ints_between(0, node[0].rank()));
  const Term value = mode == 0 && node.optional(2) && node[2].count() > 0 ? reshape(node[2], {}) : Term();
  const std::optional<double> number = value ? literal_number(value) : node.real("value", 0);
  // An attribute is a double, which does not hold every i64.
  const bool is_exact = number && (is_float(node[0].dtype()) || std::abs(*number) < 0x1p53);
  const Term result = padded(node[0], axes, pads, modes[mode], is_exact ? *number : 0);
  if (is_exact) return result;
  const Term inside = node.draft.full(node[0].shape(), Scalar::integer(DType::Bool, 1));
  return where(padded(inside, axes, pads, "constant", 0), result, value);
}

Term convert_center_crop_pad(Node& node) {
  const Ints axes = node.integers("axes", ints_between(0, node[0].rank()));
  const Ints sizes = node.known_integers(1);
  if (sizes.size() != axes.size()) fail("expected ", axes.size(), " sizes, found ", sizes.size());
  Ints pads(2 * axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t growth = checked_size(sizes[i], "a size") - node[0].size(axes[i]);
    pads[i] = growth / 2;
    pads[axes.size() + i] = growth - pads[i];
  }
  return padded(node[0], axes, pads, "constant", 0);
}

Term convert_depth_to_space(Node& node) {
  const Term x = node[0];
  const int64_t block = checked_size(node.get<int64_t>("blocksize"), "a block size", 1);
  const int64_t depth = x.size(1) / element_count({block, block});
  const Term blocks = node.choice("mode", {"DCR", "CRD"}) == 0
                          ? transpose(regroup(x, 1, 2, {block, block, depth}), {0, 3, 4, 1, 5, 2})
                          : transpose(regroup(x, 1, 2, {depth, block, block}), {0, 1, 4, 2, 5, 3});
  return regroup(blocks, 2, 6, {element_count({x.size(2), block}), element_count({x.size(3), block})});
}

Term convert_space_to_depth(Node& node) {
  const Term x = node[0];
  const int64_t block = checked_size(node.get<int64_t>("blocksize"), "a block size", 1);
  const Term blocks = regroup(x, 2, 4, {x.size(2) / block, block, x.size(3) / block, block});
  return regroup(transpose(blocks, {0, 3, 5, 1, 2, 4}), 1, 4, {element_count({x.size(1), block, block})});
}

Term convert_trilu(Node& node) {
  const bool upper = node.flag("upper", true);
  Term x = node[0];
  // An exporter that folds constants leaves the ones from which a mask is cut as an unnamed initializer.
  const DraftNode& source = x.node();
  if (source.kind == DraftNode::Kind::Parameter && source.value &&
      source.name.find('.') == std::string::npos) {
    const std::optional<Scalar> value = uniform_value(*source.value);
    if (value && value->as_real() != 0) x = node.draft.full(x.shape(), *value);
  }
  if (!node.optional(1) || node[1].node().dependence != Dependence::Inputs) {
    return op(upper ? "triu" : "tril", {x},
              {{"k", node.optional(1) ? node.known_scalar(1).as_integer() : 0}});
  }
  const Term offsets = arange(node.draft, x.size(-1)) - along(arange(node.draft, x.size(-2)), 0, 2);
  return where(op(upper ? "greater_equal" : "less_equal", {offsets, reshape(node[1], {})}), x, 0);
}

Term convert_eye_like(Node& node) {
  return node.draft.call("eye", {},
                         {{"n_rows", node[0].size(0)},
                          {"n_cols", node[0].size(1)},
                          {"k", node.integer("k", 0)},
                          {"dtype", node.dtype("dtype", node[0].dtype())}});
}

}  // namespace

Converters shape_converters() {
  return {
      {"CenterCropPad", convert_center_crop_pad},
      {"Concat", [](Node& n) { return concat(n.all(), n.get<int64_t>("axis")); }},
      {"Constant", convert_constant},
      {"ConstantOfShape", convert_constant_of_shape},
      {"DepthToSpace", convert_depth_to_space},
      {"Expand",
       [](Node& n) { return broadcast_to(n[0], broadcast_shapes(n[0].shape(), n.known_integers(1))); }},
      {"EyeLike", convert_eye_like},
      {"Flatten", convert_flatten},
      {"Pad", convert_pad},
      {"Range", convert_range},
      {"Reshape", convert_reshape},
      {"Shape", convert_shape},
      {"Size", [](Node& n) { return n.draft.full({}, Scalar::integer(DType::I64, n[0].count())); }},
      {"Slice", convert_slice},
      {"SpaceToDepth", convert_space_to_depth},
      {"Split", convert_split},
      {"Squeeze", convert_squeeze},
      {"Tile", [](Node& n) { return op("tile", {n[0]}, {{"repetitions", n.known_integers(1)}}); }},
      {"Transpose", convert_transpose},
      {"Trilu", convert_trilu},
      {"Unsqueeze", convert_unsqueeze},
  };
}

}  // namespace toposc::onnx
