// Ops that slide a window: convolutions and pools.
#include "onnx/window.h"

#include <algorithm>

namespace toposc::onnx {
namespace {

enum class AutoPad : uint8_t { NotSet, Valid, SameUpper, SameLower };

Ints sizes_attribute(Node& node, std::string_view name, size_t count, int64_t least) {
  const Ints values = node.integers(name, Ints(count, least));
  if (values.size() != count)
    fail("expected '", name, "' to have ", count, " numbers, found ", values.size());
  for (const int64_t value : values) checked_size(value, name, least);
  return values;
}

// One number where it stands for all.
Ints shortest(const Ints& values) {
  return !values.empty() && std::ranges::count(values, values[0]) == std::ssize(values) ? Ints{values[0]}
                                                                                        : values;
}

struct Windows {
  Windows(Node& node, Ints taps)
      : kernel(std::move(taps)),
        rank(kernel.size()),
        strides(sizes_attribute(node, "strides", rank, 1)),
        dilations(sizes_attribute(node, "dilations", rank, 1)),
        pads(sizes_attribute(node, "pads", 2 * rank, 0)),
        auto_pad(
            static_cast<AutoPad>(node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}))) {
    if (rank < 1 || rank > 3) fail("a window may have 1 to 3 axes, found ", rank);
    for (const int64_t size : kernel) checked_size(size, "a kernel size", 1);
  }

  bool pads_to_same() const { return auto_pad >= AutoPad::SameUpper; }
  int64_t span(size_t axis) const { return element_count({kernel[axis] - 1, dilations[axis]}) + 1; }
  // The length that `count` windows cover.
  int64_t reach(size_t axis, int64_t count) const {
    return element_count({count, strides[axis]}) - strides[axis] + span(axis);
  }
  void share_padding(size_t axis, int64_t total) {
    pads[axis] = auto_pad == AutoPad::SameUpper ? floor_div(total, 2) : ceil_div(total, 2);
    pads[rank + axis] = total - pads[axis];
  }
  // For a window that slides over x.
  void fit(Term x) {
    if (x.rank() != rank + 2) fail("expected ", rank + 2, " axes, found ", x.type());
    for (size_t axis = 0; axis < rank && pads_to_same(); ++axis) {
      const int64_t size = x.shape()[2 + axis];
      share_padding(axis, std::max<int64_t>(reach(axis, ceil_div(size, strides[axis])) - size, 0));
    }
  }
  std::string op_name(std::string_view stem) const { return cat(stem, rank, "d"); }
  Attributes attributes() const {
    return {{"stride", shortest(strides)}, {"padding", shortest(pads)}, {"dilation", shortest(dilations)}};
  }

  Ints kernel;
  size_t rank;
  Ints strides;
  Ints dilations;
  Ints pads;  // Before each axis, and then after each.
  AutoPad auto_pad;
};

Windows kernel_windows(Node& node, Term weight) {
  if (!weight) fail("its weight is missing");
  node.ignore("kernel_shape");
  return {node, sizes_between(weight, 2, weight.rank())};
}

Term convert_conv_transpose(Node& node) {
  const Term x = node[0];
  Windows windows = kernel_windows(node, node.weight(1));
  const size_t rank = windows.rank;
  Ints extra = sizes_attribute(node, "output_padding", rank, 0);
  const Ints wanted = node.integers("output_shape");
  if (!wanted.empty() && wanted.size() < rank) fail("'output_shape' has too few sizes");
  for (size_t axis = 0; axis < rank && (!wanted.empty() || windows.pads_to_same()); ++axis) {
    const int64_t size = x.size(static_cast<int64_t>(2 + axis));
    const int64_t target = wanted.empty() ? size * windows.strides[axis]
                                          : checked_size(wanted[wanted.size() - rank + axis], "a size");
    const int64_t excess = windows.reach(axis, size) + extra[axis] - target;
    windows.share_padding(axis, std::max<int64_t>(excess, 0));
    extra[axis] -= std::min<int64_t>(excess, 0);
  }
  Attributes attributes = windows.attributes();
  attributes["groups"] = node.integer("group", 1);
  attributes["output_padding"] = shortest(extra);
  return op(windows.op_name("conv_transpose"), {x, node[1], node.weight(2)}, attributes);
}

Attributes pool_attributes(Node& node, Windows& windows) {
  windows.fit(node[0]);
  Attributes attributes = windows.attributes();
  attributes["kernel_size"] = shortest(windows.kernel);
  attributes["ceil_mode"] = node.flag("ceil_mode") && windows.auto_pad == AutoPad::NotSet;
  return attributes;
}

// ONNX counts positions through the whole tensor, and may take a plane's axes in reverse.
Term flat_pool_indices(Term x, Term in_plane, bool column_major) {
  const Shape plane = sizes_between(x, 2, x.rank());
  Term places = in_plane;
  if (column_major) {
    const Term counted = reshape(arange(x.draft(), element_count(plane)), {plane.rbegin(), plane.rend()});
    places = op("gather", {reshape(op("transpose", {counted}), {counted.count()}), in_plane});
  }
  const Term planes = along(arange(x.draft(), x.size(0) * x.size(1)), 1, x.rank());
  return places + regroup(planes, 0, 1, {x.size(0), x.size(1)}) * element_count(plane);
}

Term convert_max_pool(Node& node) {
  Windows windows(node, node.get<Ints>("kernel_shape"));
  const Attributes attributes = pool_attributes(node, windows);
  const bool column_major = node.flag("storage_order");
  if (node.wants(1))
    node.give(1, flat_pool_indices(node[0], op("max_pool_indices", {node[0]}, attributes), column_major));
  return op(windows.op_name("max_pool"), {node[0]}, attributes);
}

Term convert_average_pool(Node& node) {
  Windows windows(node, node.get<Ints>("kernel_shape"));
  Attributes attributes = pool_attributes(node, windows);
  attributes["count_include_pad"] = node.flag("count_include_pad");
  return op(windows.op_name("avg_pool"), {node[0]}, attributes);
}

Term convert_lp_pool(Node& node) {
  Windows windows(node, node.get<Ints>("kernel_shape"));
  Attributes attributes = pool_attributes(node, windows);
  const std::string average = windows.op_name("avg_pool");
  // Padding for a last, partial window, so that every mean is over the whole kernel.
  const Shape pooled = op(average, {node[0]}, attributes).shape();
  for (size_t axis = 0; axis < windows.rank; ++axis) {
    const int64_t needed =
        windows.reach(axis, pooled[2 + axis]) - windows.pads[axis] - node[0].shape()[2 + axis];
    windows.pads[windows.rank + axis] = std::max<int64_t>(needed, 0);
  }
  attributes["padding"] = windows.pads;
  attributes["ceil_mode"] = false;
  const auto order = static_cast<double>(node.integer("p", 2));
  const Term means = op(average, {op("pow", {op("abs", {widen(node[0])}), order})}, attributes);
  return cast(op("pow", {means * element_count(windows.kernel), 1 / order}), node[0].dtype());
}

Term convert_max_unpool(Node& node) {
  const Term x = node[0];
  Windows windows(node, node.get<Ints>("kernel_shape"));
  windows.fit(x);
  Shape shape = x.shape();
  for (size_t axis = 0; axis < windows.rank; ++axis) {
    shape[2 + axis] =
        windows.reach(axis, shape[2 + axis]) - windows.pads[axis] - windows.pads[windows.rank + axis];
  }
  const Term zeros = node.draft.full({element_count(shape)}, Scalar::integer(x.dtype(), 0));
  const Term result =
      reshape(op("index_put", {zeros, reshape(node[1], {x.count()}), reshape(x, {x.count()})}), shape);
  if (!node.optional(2)) return result;
  Ints growth = node.known_integers(2);
  if (growth.size() != shape.size()) fail("expected ", shape.size(), " sizes, found ", growth.size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    growth[axis] = checked_size(growth[axis], "a size") - shape[axis];
  return op("pad", {result}, {{"after", growth}});
}

// Adds each block into the padded image, and crops that.
Term convert_col2im(Node& node) {
  const Term x = node[0];
  const Ints image = node.known_integers(1);
  const Windows windows(node, node.known_integers(2));
  if (image.size() != windows.rank) fail("the image and the block differ in rank");
  Shape padded;
  Term places = node.draft.full({1, 1}, Scalar::integer(DType::I64, 0));  // For each tap and each block.
  for (size_t axis = 0; axis < windows.rank; ++axis) {
    padded.push_back(checked_size(image[axis], "a size") + windows.pads[axis] +
                     windows.pads[windows.rank + axis]);
    const int64_t blocks = ((padded[axis] - windows.span(axis)) / windows.strides[axis]) + 1;
    const Term offsets = along(arange(node.draft, windows.kernel[axis]) * windows.dilations[axis], 0, 3) +
                         arange(node.draft, blocks) * windows.strides[axis];
    const Term all = reshape(places, {places.size(0), 1, places.size(1), 1}) * padded[axis] + offsets;
    places = reshape(all, {all.size(0) * all.size(1), all.size(2) * all.size(3)});
  }
  const Term columns = regroup(x, 1, 2, {x.size(1) / places.size(0), places.size(0)});
  const Term zeros =
      node.draft.full({x.size(0), columns.size(1), element_count(padded)}, Scalar::integer(x.dtype(), 0));
  Term result =
      regroup(op("index_put", {zeros, places, columns}, {{"axis", 2}, {"reduce", "sum"}}), 2, 3, padded);
  for (size_t axis = 0; axis < windows.rank; ++axis) {
    result =
        slice(result, static_cast<int64_t>(2 + axis), windows.pads[axis], windows.pads[axis] + image[axis]);
  }
  return result;
}

Term convert_lrn(Node& node) {
  const Term x = widen(node[0]);
  const int64_t size = checked_size(node.get<int64_t>("size"), "a size", 1);
  const Term means =
      op("avg_pool1d", {move_axis(op("square", {x}), 1, -1)},
         {{"kernel_size", Ints{size}}, {"stride", Ints{1}}, {"padding", Ints{(size - 1) / 2, size / 2}}});
  const Term scale = move_axis(means, -1, 1) * node.real("alpha", 1e-4) + node.real("bias", 1);
  return cast(x / op("pow", {scale, node.real("beta", 0.75)}), node[0].dtype());
}

}  // namespace

Term convolve(Node& node, Term x, Term weight, Term bias) {
  Windows windows = kernel_windows(node, weight);
  windows.fit(x);
  Attributes attributes = windows.attributes();
  attributes["groups"] = node.integer("group", 1);
  return op(windows.op_name("conv"), {x, weight, bias}, attributes);
}

Converters window_converters() {
  return {
      {"AveragePool", convert_average_pool},
      {"Col2Im", convert_col2im},
      {"Conv", [](Node& n) { return convolve(n, n[0], n.weight(1), n.weight(2)); }},
      {"ConvTranspose", convert_conv_transpose},
      {"LpPool", convert_lp_pool},
      {"LRN", convert_lrn},
      {"MaxPool", convert_max_pool},
      {"MaxUnpool", convert_max_unpool},
  };
}

}  // namespace toposc::onnx
