#pragma once

namespace engine::detail {

/// The CPU's maker, and its instructions for products of bytes. Whether the system lets a program use the
/// registers that they need is not asked here.
struct CpuFeatures {
  bool is_intel = false;
  bool avx_vnni = false;
  bool avx512_vnni = false;
  bool arm_dot_product = false;
};

const CpuFeatures& cpu_features();

}  // namespace engine::detail
