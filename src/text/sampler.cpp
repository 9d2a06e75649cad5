#include <engine/text/session.hpp>

#include "text/settings.hpp"

namespace engine::text {

using text::detail::fail;

namespace {

/// In lanes, so that the compiler can use vectors. NaN counts as infinity.
float largest_of(std::span<const float> logits) {
  constexpr std::size_t lanes = 16;
  std::array<float, lanes> peaks;
  peaks.fill(-HUGE_VALF);
  const auto take = [&](std::size_t lane, float logit) {
    peaks[lane] = std::max(peaks[lane], logit < HUGE_VALF ? logit : HUGE_VALF);
  };
  for (; logits.size() >= lanes; logits = logits.subspan(lanes)) {
    for (std::size_t lane = 0; lane < lanes; ++lane) take(lane, logits[lane]);
  }
  for (const float logit : logits) take(0, logit);
  return std::ranges::max(peaks);
}

}  // namespace

Sampler::Sampler(const Sampling& options)
    : options_(options), random_(options.seed ? *options.seed : std::random_device()()) {
  if (!(options.temperature >= 0 && std::isfinite(options.temperature)) || options.top_k < 0 ||
      !(options.top_p > 0 && options.top_p <= 1))
    fail(
        "sampling needs a finite temperature and a top_k of at least 0, and a top_p in (0, 1]; got {}, {} "
        "and {}",
        options.temperature, options.top_k, options.top_p);
}

TokenId Sampler::operator()(std::span<const float> logits) {
  const float peak = largest_of(logits);
  if (!std::isfinite(peak))
    fail<RuntimeError>(
        "the model's logits are not finite; its weights may be damaged, or it may need a float32 cache");
  if (options_.temperature == 0) return std::ranges::find(logits, peak) - logits.begin();

  constexpr double negligible = -40;  // a million such tokens are drawn once in 10^11 times
  candidates_.clear();
  candidates_.reserve(logits.size());
  for (std::int32_t id = 0; const float logit : logits) {
    if (logit - peak >= negligible * options_.temperature) candidates_.emplace_back(logit - peak, id);
    ++id;
  }
  const auto is_likelier = [](const auto& a, const auto& b) {
    return std::tie(a.first, b.second) > std::tie(b.first, a.second);
  };
  if (options_.top_k > 0 && options_.top_k < std::ssize(candidates_)) {
    std::ranges::partial_sort(candidates_, candidates_.begin() + options_.top_k, is_likelier);
    candidates_.resize(options_.top_k);
  }
  double total = 0;
  for (auto& [weight, id] : candidates_)
    total += weight = std::exp(static_cast<float>(weight / options_.temperature));
  if (options_.top_p < 1) {
    // Tokens below this cannot be needed, even all together, so they are not sorted.
    const double least = (1 - options_.top_p) * total / static_cast<double>(candidates_.size());
    std::erase_if(candidates_, [&](const auto& candidate) { return candidate.first < least; });
    std::ranges::sort(candidates_, is_likelier);
    const double wanted = options_.top_p * std::exchange(total, 0);
    std::size_t kept = 0;
    while (kept < candidates_.size() && total < wanted) total += candidates_[kept++].first;
    candidates_.resize(kept);
  }
  double rest = total * static_cast<double>(random_() >> 11) * 0x1p-53;
  for (const auto& [weight, id] : candidates_) {
    if ((rest -= weight) < 0) return id;
  }
  return candidates_.back().second;
}

}  // namespace engine::text
