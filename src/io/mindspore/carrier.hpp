#pragma once

#include <optional>

#include "io/mindspore/item.hpp"
#include "trace/recorder.hpp"

namespace engine::detail::mindir {

/// Branches and loops pass on only tensors. A carrier learns every form that an item can take at such a
/// place, and then packs any of them into one list of tensors: a tag that names the form, and room for the
/// parts of each. What is the same in all of them and exists outside stays out of the list.
class Carrier {
 public:
  /// For a branch or loop that begins now.
  explicit Carrier(Recorder& recorder)
      : recorder_(&recorder),
        first_value_(recorder.ir().values.size()),
        last_symbol_(recorder.ir().fresh_symbols) {}

  /// Makes room for the item. Returns whether that changed anything.
  bool admit(const Item& item) { return admit(root_, item); }
  Tensors pack(const Item& item) const;
  /// A Choice if there are several forms, in the order of their admission.
  Item unpack(const Tensors& tensors) const;

 private:
  struct Form;
  using Forms = std::vector<Form>;
  struct Form {
    Item example;
    std::optional<TensorType> slot{};  // for a tensor or number that varies
    std::vector<Forms> parts{};
  };

  bool admit(Forms& forms, const Item& item);
  void pack(const Forms& forms, const Item& item, Tensors& packed) const;
  static Item unpack(const Forms& forms, const Tensor*& next);

  bool exists_outside(const Dim& size) const;
  bool stays_fixed(const Item& example, const Item& item) const;

  Recorder* recorder_;
  std::size_t first_value_;
  int last_symbol_;
  Forms root_;
};

}  // namespace engine::detail::mindir
