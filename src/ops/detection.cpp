// Non-maximum suppression.
#include "engine/core/parallel.hpp"
#include "ops/families.hpp"
#include "ops/sorting.hpp"

namespace engine::detail {
namespace {

enum SuppressionInput : std::uint8_t { boxes_input, scores_input, overlap_input, threshold_input };

Shapes suppression_shapes(const OpCall& call) {
  const Shape& boxes = call.shape(boxes_input);
  const Shape& scores = call.shape(scores_input);
  if (boxes.size() != 3 || scores.size() != 3 || differ(boxes[2], 4) || differ(boxes[0], scores[0]) ||
      differ(boxes[1], scores[2]))
    fail("expected boxes of [images, count, 4] and scores of [images, classes, count]");
  if (differ(scores[2], min(scores[2], UINT32_MAX))) fail("there are over {} boxes", UINT32_MAX);
  for (const TensorType& limit : call.inputs.subspan(overlap_input)) {
    if (!limit.shape.empty()) fail("the thresholds must be scalars");
  }
  return {{scores[0] * scores[1] * call.attribute(attr::k), 3}, {}};
}

/// The boxes that have been kept, one array for each coordinate.
class KeptBoxes {
 public:
  static constexpr std::int64_t floats_per_box = 5;

  KeptBoxes(float* memory, std::int64_t most) : memory_(memory), most_(most) {}

  std::int64_t count() const { return count_; }

  /// Keeps the box unless the part that it shares with an earlier one, of both together, exceeds `overlap`.
  bool offer(const std::array<float, 4>& given, bool is_centred, float overlap) {
    std::array<float, floats_per_box> box{};
    for (std::size_t axis = 0; axis < 2; ++axis) {
      const float a = given[axis];
      const float b = given[axis + 2];
      box[axis] = is_centred ? a - b / 2 : std::min(a, b);
      box[axis + 2] = is_centred ? a + b / 2 : std::max(a, b);
    }
    box[4] = (box[2] - box[0]) * (box[3] - box[1]);
    constexpr std::int64_t together = 32;  // which the compiler vectorises
    for (std::int64_t first = 0; first < count_; first += together) {
      int overlaps = 0;
      for (std::int64_t i = first, end = std::min(count_, first + together); i < end; ++i) {
        const auto shared_length = [&](std::int64_t axis) {
          return std::max(std::min(box[axis + 2], at(axis + 2, i)) - std::max(box[axis], at(axis, i)), 0.0F);
        };
        const float shared = shared_length(0) * shared_length(1);
        overlaps += static_cast<int>(shared / (box[4] + at(4, i) - shared) > overlap);
      }
      if (overlaps > 0) return false;
    }
    for (std::int64_t i = 0; i < floats_per_box; ++i) memory_[i * most_ + count_] = box[i];
    ++count_;
    return true;
  }

 private:
  float at(std::int64_t coordinate, std::int64_t box) const { return memory_[coordinate * most_ + box]; }

  float* memory_;
  std::int64_t most_;
  std::int64_t count_ = 0;
};

struct Suppression {
  /// Writes the rows for one class of one image, and returns how many. A heap orders the candidates only as
  /// far as they are needed.
  template <class T>
  std::int64_t choose(const KernelArgs& args, std::int64_t list, std::uint64_t* heap) const {
    const T* scores = args.input<T>(scores_input) + list * boxes;
    const Computed<T> threshold = has_threshold ? *args.input<T>(threshold_input) : T();
    std::uint64_t* end = heap;
    for (std::int64_t i = 0; i < boxes; ++i) {
      if (!has_threshold || scores[i] > threshold)
        *end++ = std::uint64_t{sort_key(convert<float>(scores[i]))} << 32 | (UINT32_MAX - i);
    }
    std::make_heap(heap, end);
    KeptBoxes kept(reinterpret_cast<float*>(heap + boxes), most);
    const std::int64_t image = list / classes;
    for (std::int64_t* row = args.output<std::int64_t>() + 3 * list * most;
         end != heap && kept.count() < most;) {
      std::pop_heap(heap, end--);
      const auto number = static_cast<std::int64_t>(UINT32_MAX - (*end & UINT32_MAX));
      std::array<float, 4> box{};
      std::ranges::transform(std::span(args.input<T>(boxes_input) + 4 * (image * boxes + number), 4),
                             box.begin(), convert<float, T>);
      if (kept.offer(box, is_centred, convert<float>(*args.input<T>(overlap_input))))
        row = std::ranges::copy(std::array{image, list % classes, number}, row).out;
    }
    return kept.count();
  }

  std::int64_t worker_words() const { return boxes + (KeptBoxes::floats_per_box * most + 1) / 2; }

  void operator()(const KernelArgs& args) const {
    auto* counts = static_cast<std::int64_t*>(args.scratch);
    parallel_for(threads, lists, [&](std::int64_t list, int worker) {
      auto* heap = reinterpret_cast<std::uint64_t*>(counts + lists + worker * worker_words());
      counts[list] = dispatch_floating(dtype, [&]<class T>() { return choose<T>(args, list, heap); });
    });
    std::int64_t* rows = args.output<std::int64_t>();
    std::int64_t total = 0;
    for (std::int64_t list = 0; list < lists; total += counts[list++]) {
      if (total < list * most) std::copy_n(rows + 3 * list * most, 3 * counts[list], rows + 3 * total);
    }
    std::fill(rows + 3 * total, rows + 3 * lists * most, 0);
    *args.output<std::int64_t>(1) = total;
  }

  DType dtype;
  std::int64_t lists, classes, boxes, most;
  bool is_centred, has_threshold;
  int threads;
};

Kernel suppression_kernel(KernelRequest& request) {
  const Operand& scores = request.inputs[scores_input];
  const Suppression suppression{scores.dtype,
                                scores.sizes[0] * scores.sizes[1],
                                scores.sizes[1],
                                scores.sizes[2],
                                request.attribute(attr::k).value(),
                                request.attribute(attr::centred),
                                request.inputs.size() > threshold_input,
                                threads_for(scores.count(), request.threads)};
  return {suppression,
          (suppression.lists + suppression.threads * suppression.worker_words()) * size_of(DType::int64)};
}

}  // namespace

Ops detection_ops() {
  const auto dtypes = [](const OpCall& call) {
    common_dtype(call.inputs, Accepts::floats);
    return DTypes(2, DType::int64);
  };
  return {{.name = "non_max_suppression",
           .summary = "from boxes, scores, an overlap and a least score, up to k rows of (image, class, box) "
                      "for each class; and their number",
           .inputs = {3, 4},
           .attributes = {required(attr::k), defaulted(attr::centred, false)},
           .precision = Precision::high,
           .dtypes = dtypes,
           .shapes = suppression_shapes,
           .reference = suppression_kernel,
           .gradient = per_input({})}};
}

}  // namespace engine::detail
