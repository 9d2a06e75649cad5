/// @file
/// Printing, dumps and checks. These are effects: in a graph they happen each time that control passes them,
/// in program order, inside branches and loops too.
#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include "engine/graph/attributes.hpp"
#include "engine/graph/function.hpp"

namespace engine {

/// Writes the tensor to `<file_name>_<dtype>_<id>.npy`, where id counts this process's dumps from 0. A
/// trailing ".npy" is dropped first, folders are created, and "{rank}" and "{step}" become, say, "rank0" and
/// "step3".
///
/// In a sharded graph each rank writes its slice: with the mode "out" as it was computed, and with "in" as
/// the next operator takes it, with `_in` after the name. Elsewhere the only mode is "out".
void tensordump(const std::string& file_name, const Tensor& tensor, const std::string& mode = "out");
/// Sets the number that "{step}" stands for in the file names of `tensordump`. It starts at 0.
void set_dump_step(std::int64_t step);

/// Throws RuntimeError with this message unless every element of `condition` is true, in each run of a graph.
void ensure(const Tensor& condition, const std::string& message);

namespace detail {

/// One line to print: a tensor stands between each two texts.
class PrintLine {
 public:
  template <class T>
  void add(const T& item) {
    if constexpr (std::is_convertible_v<T, Tensor>) {
      tensors_.push_back(item);
      texts_.emplace_back();
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      texts_.back() += item;
    } else if constexpr (std::is_arithmetic_v<T>) {
      add_number(Tensor::scalar(item));
    } else if constexpr (is_vector<T>) {
      add("[");
      const char* separator = "";
      for (const typename T::value_type& element : item) add_after(separator, element);
      add("]");
    } else {
      static_assert(TupleLike<T>, "print takes tensors, numbers, strings, and tuples and vectors of those");
      add("(");
      const char* separator = "";
      std::apply([&](const auto&... elements) { (add_after(separator, elements), ...); }, item);
      add(std::tuple_size_v<T> == 1 ? ",)" : ")");
    }
  }
  void print() const;

 private:
  template <class T>
  void add_after(const char*& separator, const T& element) {
    add(std::exchange(separator, ", "));
    add(element);
  }
  void add_number(const Tensor& number);

  Strings texts_{""};
  Tensors tensors_;
};

}  // namespace detail

/// Prints each item on its own line of standard output, or to the log sink. Items are tensors, numbers,
/// strings, and tuples and vectors of those. A graph prints in each run.
template <class... Items>
void print(const Items&... items) {
  const auto print_line = [](const auto& item) {
    detail::PrintLine line;
    line.add(item);
    line.print();
  };
  (print_line(items), ...);
}

/// While it lives, what this thread prints goes to a new file in MindSpore's binary print format.
class PrintToFile {
 public:
  /// Creates the file, or empties it. `parse_print` reads it back.
  explicit PrintToFile(const std::filesystem::path& path);
  PrintToFile(const PrintToFile&) = delete;
  PrintToFile& operator=(const PrintToFile&) = delete;
  ~PrintToFile();

 private:
  std::filesystem::path path_;
  const std::filesystem::path* outer_;
};

/// One item of a file that PrintToFile wrote: a line of text, or a tensor.
using Printed = std::variant<std::string, Tensor>;

/// Reads the strings and tensors of a file in MindSpore's print format, such as PrintToFile writes, in order.
std::vector<Printed> parse_print(const std::filesystem::path& path);

}  // namespace engine
