#pragma once

#include <variant>

#include <optional>
#include "engine/core/tensor.hpp"
#include "io/onnx/proto.hpp"

namespace engine::detail::onnx {

/// An ONNX sequence. A graph has only tensors, so it takes the simplest of three forms that can hold it.
class Sequence {
 public:
  /// Its length is known while importing.
  struct Listed {
    DType dtype;
    Tensors items;
  };
  /// Its items are the rows of a tensor.
  struct Stacked {
    Tensor rows;
  };
  /// Any items of one rank, end to end. This form can pass through branches and loops.
  struct Packed {
    Tensor elements;
    Tensor counts;                    // per item
    Tensor sizes;                     // per item and axis
    std::optional<std::size_t> rank;  // unknown until there is an item
  };

  Sequence(Listed form) : form_(std::move(form)) {}
  Sequence(Stacked form) : form_(std::move(form)) {}
  Sequence(Packed form) : form_(std::move(form)) {}

  /// Null unless it has that form.
  const Tensors* listed() const;
  Packed packed() const;

  DType dtype() const;
  Dim length() const;
  // A position is a scalar that counts from the end if negative. None means the end.
  Tensor at(const Tensor& position) const;
  Sequence inserted(const Tensor& item, const Tensor& position = {}) const;
  Sequence erased(const Tensor& position) const;
  Tensor concatenated(std::int64_t axis) const;
  Tensor stacked(std::int64_t axis = 0) const;

 private:
  std::variant<Listed, Stacked, Packed> form_;
};

/// What a name in an ONNX graph stands for: a tensor or a sequence, either of which may be optional.
struct Item {
  Item() = default;
  Item(Tensor given) : tensor(std::move(given)) {}
  Item(Tensor given, const PackedFormat* its_format) : tensor(std::move(given)), format(its_format) {}
  Item(Tensor given, Labels its_labels) : tensor(std::move(given)), labels(std::move(its_labels)) {}
  Item(const Decoded& given) : tensor(given.value()), format(given.format), labels(given.labels) {}
  Item(Sequence given) : sequence(std::move(given)) {}

  bool is_given() const { return tensor.defined() || sequence; }
  /// Throws for a sequence.
  const Tensor& as_tensor() const;

  Tensor tensor{};
  std::optional<Sequence> sequence{};
  /// For an optional, a bool scalar. Where it is false, the rest only has the right kind and dtype.
  Tensor is_present{};
  /// The element type that the file gives the tensor, if we have no dtype for that.
  const PackedFormat* format = nullptr;
  /// What its indices stand for or, if it has scores, its columns.
  Labels labels{};
};
using Items = std::vector<Item>;

/// Turns the items that enter or leave a branch or loop into tensors, and back.
class Crossing {
 public:
  /// Every call must give the same kinds of items.
  Tensors flatten(const Items& items);
  Items restore(std::span<const Tensor> tensors) const;

 private:
  struct Kind {
    bool is_sequence;
    bool is_optional;
    const PackedFormat* format;
    std::optional<std::size_t> rank{};
  };
  std::optional<std::vector<Kind>> kinds_;
};

}  // namespace engine::detail::onnx
