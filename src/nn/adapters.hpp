// What the low-rank adapters of cells and of graphs share.
#pragma once

#include "engine/nn/lora.hpp"

namespace engine::detail {

/// `scale * x a' b' + y`. With the thin result scaled, the sum joins the product on its left as an epilogue.
Tensor with_adapter(const Tensor& y, const Tensor& x, const Tensor& a, const Tensor& b, double scale);

/// Chooses layers as the options say, and makes their adapters.
class AdapterPlan {
 public:
  explicit AdapterPlan(const nn::LoraOptions& options);

  bool takes(const std::string& path);
  /// Throws if a target has named none of the layers so far, or there were none.
  void require_all_found() const;

  double scale() const;
  /// As PEFT starts them: a is random and b is zeros.
  std::pair<Tensor, Tensor> first_values(std::int64_t inputs, std::int64_t outputs) const;

 private:
  nn::LoraOptions options_;
  std::vector<std::string> unfound_;
  std::vector<std::string> offered_;
};

}  // namespace engine::detail
