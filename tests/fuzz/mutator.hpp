#pragma once

#include <random>
#include <string>

/// Each function gives its argument with one random change.
class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  std::string bytes(std::string text);
  std::string json(const std::string& text);
  std::string safetensors(const std::string& file);
  std::string protobuf(const std::string& message);

 private:
  std::size_t below(std::size_t bound) { return random_() % bound; }
  std::int64_t integer(std::int64_t value);

  std::mt19937 random_;
};
