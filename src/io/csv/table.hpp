#pragma once

#include "engine/io/tensor_files.hpp"

namespace engine::detail {

/// `load_csv`, for a caller that may know that there are several columns, which settles what `1,5` means.
Table read_csv(const std::filesystem::path& path, bool has_several_columns);

}  // namespace engine::detail
