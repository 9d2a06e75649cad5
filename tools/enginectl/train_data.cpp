#include <fmt/format.h>

#include <algorithm>

#include "inputs.hpp"
#include "train.hpp"

namespace enginectl {

using namespace engine;

namespace {

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw ValueError(fmt::format(format, std::forward<Args>(args)...));
}

template <class Body>
auto about(const std::string& subject, const Body& body) {
  try {
    return body();
  } catch (Error& error) {
    error.add_context(subject);
    throw;
  }
}

/// Checked against `dtype`, but converted only if that takes no more memory.
Tensor fitted_to(const Tensor& array, DType dtype) {
  return size_of(array.dtype()) < size_of(dtype) && fits_in(array, dtype) ? array
                                                                          : checked_cast(array, dtype);
}

bool fits(const Shape& given, const Shape& declared, std::size_t first_axis = 0) {
  return !declared.has_rank() ||
         (given.size() == declared.size() && std::equal(given.begin() + first_axis, given.end(),
                                                        declared.begin() + first_axis, std::not_fn(differ)));
}

bool is_csv(const std::filesystem::path& path) {
  return has_extension(path, ".csv") || has_extension(path, ".tsv") || has_extension(path, ".txt");
}

/// An array per input, and then the label.
Tensors read_columns(const std::filesystem::path& path, const std::vector<Port>& inputs,
                     const TrainArguments& arguments) {
  using engine::train::Dataset;
  if (is_csv(path)) {
    if (inputs.size() != 1) reject("a CSV file can feed one input, but the model has {}", inputs.size());
    Dataset table = Dataset::from_csv(path, arguments.label, DType::float64);
    if (path != arguments.data && is_csv(arguments.data))
      table = table.with_columns(Dataset::from_csv(arguments.data, arguments.label).csv_columns());
    return table.batch(table.rows()).epoch()[0];
  }
  const TensorFile arrays = load_tensor_file(path);
  return about(utf8_of(path), [&] {
    Tensors columns;
    for (const Port& input : inputs) columns.push_back(arrays.at(input.name));
    columns.push_back(arrays.at(arguments.label.empty() ? "label" : arguments.label));
    return columns;
  });
}

/// Flat rows, as a CSV file has them, get the input's shape.
Feed choose_feed(Tensor& array, const Port& input, std::int64_t rows, const TrainArguments& arguments) {
  const Shape& declared = input.type.shape;
  if (array.rank() == 0 || array.dim(0) != rows) {
    if (array.rank() > 0 && (!declared.is_static() || !fits(array.shape(), declared)))
      reject("'{}' has {} rows, but the label has {}", input.name, to_string(array.dim(0)), rows);
    return Feed::constant;
  }
  if (!declared.has_rank()) return Feed::batch;
  if (fits({array.shape().begin() + 1, array.shape().end()}, declared)) return Feed::row;
  if (array.rank() <= 2 && !declared.empty()) {
    Shape shaped = declared;
    shaped[0] = rows;
    if (shaped.count() == array.count()) array = reshape(array, shaped);
  }
  if (!fits(array.shape(), declared, 1))
    reject("the input '{}' is {}, but its array is {}", input.name, to_string(input.type),
           to_string(array.type()));
  if (declared[0] == 1) return Feed::unit;
  if (differ(declared[0], std::min(arguments.batch_size, rows)))
    reject(
        "the input '{}' is fixed at a batch size of {}; use that, or export the model with a dynamic batch "
        "axis",
        input.name, to_string(declared[0]));
  if (declared[0].is_static() && rows % declared[0].value() != 0 && !arguments.drops_last)
    reject(
        "the input '{}' is fixed at a batch size of {}, which does not divide the {} rows; add --drop-last",
        input.name, to_string(declared[0]), rows);
  return Feed::batch;
}

Tensor as_class_numbers(const Tensor& label, const Dim& classes, const std::filesystem::path& path,
                        std::int64_t no_label) {
  Tensor numbers =
      about(utf8_of(path) + ": for cross_entropy a label is the number of a class, or has a weight for each",
            [&] { return checked_cast(label, DType::int64); });
  if (all(numbers == no_label).item<bool>())
    reject("{}: every label is {}, which means that a row has none", utf8_of(path), no_label);
  const Tensor counted = where(numbers == no_label, 0, numbers);
  const auto lowest = amin(counted).item<std::int64_t>();
  const auto highest = amax(counted).item<std::int64_t>();
  if (lowest < 0 || (highest - classes).is_nonnegative())
    reject("{}: the labels range from {} to {}, but the model has {} classes, numbered from 0", utf8_of(path),
           lowest, highest, to_string(classes));
  return numbers;
}

TrainingData read_images(const std::filesystem::path& folder, const Graph& graph,
                         const TrainArguments& arguments) {
  const std::vector<Port> inputs = graph.inputs();
  const Shape shape = inputs.size() == 1 ? inputs[0].type.shape : Shape();
  if (shape.size() != 4 || differ(shape[1], 3) ||
      (shape[0].is_static() && shape[0] != 1 && shape[0] != arguments.batch_size))
    reject("a folder of images needs a model with one input, of [batch, 3, height, width]");
  if (shape[0].is_static() && shape[0] != 1 && !arguments.drops_last)
    reject("the model's batch size is fixed; add --drop-last");
  constexpr std::int64_t usual_size = 224;
  const std::int64_t height = shape[2].is_static() ? shape[2].value() : usual_size;
  const std::int64_t width = shape[3].is_static() ? shape[3].value() : usual_size;
  std::vector<vision::Transform> steps{vision::resize(height, width)};
  if (height == width) steps = {vision::resize(height), vision::center_crop(height)};
  if (arguments.augments && folder == arguments.data)
    steps = {vision::random_resized_crop(std::max(height, width), {.min_area = 0.5}),
             vision::resize(height, width), vision::random_flip()};
  const DType dtype = inputs[0].type.dtype;
  if (arguments.image_mean.empty() != arguments.image_std.empty() ||
      (!is_floating(dtype) && !arguments.image_mean.empty()))
    reject("--image-mean and --image-std go together, and are for a floating input");
  if (is_floating(dtype))
    steps.push_back(arguments.image_mean.empty()
                        ? vision::normalize()
                        : vision::normalize(arguments.image_mean, arguments.image_std));
  steps.emplace_back([dtype](const Tensor& image, Generator&) { return cast(image, dtype); });

  const auto images = engine::train::Dataset::from_image_folder(folder, steps);
  const Shape scores = graph.outputs()[0].type.shape;
  const std::size_t classes = images.classes().size();
  if (!arguments.has_classes() && (arguments.loss != "bce" || classes > 2))
    reject("a folder of images needs the loss cross_entropy or nll; or bce, for two classes");
  if (arguments.has_classes() && !scores.empty() && (classes - 1 - scores.back()).is_nonnegative())
    reject("{} has {} classes, but the model has {}", utf8_of(folder), classes, to_string(scores.back()));
  return {images.batch(arguments.batch_size, arguments.drops_last),
          {shape[0] == 1 ? Feed::unit : Feed::batch},
          arguments.has_classes()};
}

}  // namespace

TrainingData read_training_data(const std::filesystem::path& path, const Graph& graph,
                                const TrainArguments& arguments) {
  if (is_directory(path)) return read_images(path, graph, arguments);
  const std::vector<Port> inputs = graph.inputs();
  Tensors columns = read_columns(path, inputs, arguments);
  Tensor& label = columns.back();
  if (label.rank() == 0 || label.dim(0) == 0) reject("{}: the label has no rows", utf8_of(path));

  std::vector<Feed> feeds;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    columns[i] = about(fmt::format("{}: the input '{}'", utf8_of(path), inputs[i].name),
                       [&] { return fitted_to(columns[i], inputs[i].type.dtype); });
    feeds.push_back(choose_feed(columns[i], inputs[i], label.dim(0).value(), arguments));
  }
  const bool goes_by_rows =
      std::ranges::any_of(feeds, [](Feed feed) { return feed == Feed::row || feed == Feed::unit; });
  if (goes_by_rows) std::ranges::replace(feeds, Feed::batch, Feed::unit);

  const Shape scores = graph.outputs()[0].type.shape;
  const bool adds_axis = goes_by_rows && std::ranges::count(feeds, Feed::unit) == 0;
  const std::int64_t axis = arguments.class_axis.value_or(-1);
  if (axis >= 0 && adds_axis) reject("the model takes one row at a time, so count --class-axis from the end");
  const bool is_like_scores =
      label.rank() == (scores.has_rank() ? scores.size() + (adds_axis ? 1 : 0) : 2) && label.dim(axis) != 1;
  const bool has_class_numbers = arguments.has_classes() && !is_like_scores;
  if (arguments.has_classes() && scores.has_rank() && scores.size() + (adds_axis ? 1 : 0) < 2)
    reject(
        "cross_entropy needs a score for each class, but the model gives one number for each row; use --loss "
        "bce or mse");
  if (has_class_numbers) {
    label = as_class_numbers(label, scores.empty() ? Dim("classes") : scores[scores.axis(axis)], path,
                             arguments.ignore_label.value_or(nn::ignored_label));
  } else if (is_floating(label.dtype()) || arguments.has_classes()) {
    const DType of_loss = promote(graph.outputs()[0].type.dtype, DType::float32);
    label = about(utf8_of(path) + ": the label", [&] { return fitted_to(label, of_loss); });
  }

  // Batch by batch, so that bytes stay bytes in memory.
  const auto as_declared = [inputs, feeds, whole = columns](Tensors batch) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      batch[i] = cast(feeds[i] == Feed::constant ? whole[i] : batch[i], inputs[i].type.dtype);
      if (feeds[i] == Feed::constant && inputs[i].type.shape.is_static())
        batch[i] = reshape(batch[i], inputs[i].type.shape);
    }
    return batch;
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (feeds[i] == Feed::constant) columns[i] = Tensor::scalar(false);  // it has no rows to gather
  }
  return {engine::train::Dataset(columns).map(as_declared).batch(arguments.batch_size, arguments.drops_last),
          feeds, has_class_numbers};
}

Tensor run_on_batch(nn::Cell& model, const std::vector<Feed>& feeds, const Values& columns) {
  const auto first_output = [&](const Values& inputs) -> Tensor {
    const Value outputs = model.invoke(inputs);
    return outputs.is_tensor() ? outputs : outputs[0];
  };
  if (std::ranges::count(feeds, Feed::batch) > 0 ||
      std::ranges::count(feeds, Feed::constant) == std::ssize(feeds))
    return first_output(columns);

  const auto on_row = [&](Values row) {
    for (std::size_t i = 0; i < feeds.size(); ++i) {
      if (feeds[i] == Feed::unit) row[i] = unsqueeze(row[i], {0});
    }
    const Tensor output = first_output(row);
    return std::ranges::count(feeds, Feed::unit) > 0 && output.rank() > 0 && output.dim(0) == 1
               ? squeeze(output, {0})
               : Tensor(output);
  };
  MappedAxes axes;
  for (const Feed feed : feeds) axes.push_back(feed == Feed::constant ? std::nullopt : std::optional(0));
  return vmap(Function::variadic(on_row), {.in_axes = axes}).invoke(columns);
}

}  // namespace enginectl
