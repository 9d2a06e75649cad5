// Generates the source of an elementwise kernel call.
#include "core/integers.hpp"
#include "cuda/kernels.hpp"

namespace engine::cuda {

using namespace detail;

KernelCall Map::call(Gpu& gpu) const {
  std::vector<Strided> operands = inputs;
  operands.insert(operands.end(), outputs.begin(), outputs.end());
  std::vector<Ints> strides;
  for (const Strided& operand : operands) strides.push_back(operand.strides);
  const Space space(sizes, strides, bounded);

  std::int64_t width = 8;  // a run has 16 bytes, where it can
  std::string before;
  std::string elements;
  std::string after;
  Fields pointers;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const DType dtype = operands[i].dtype;
    pointers.add(operands[i].pointer);
    if (i < inputs.size() && space.walk.column_stride(i) == 0) {
      before += fmt::format("const auto v{0} = runs.read_one<{1}>({0});\n", i, dtype);
      continue;
    }
    if (size_of(dtype) >= 4) width = 4;
    if (i < inputs.size()) {
      before += fmt::format("const auto run{0} = runs.read<{1}>({0});\n", i, dtype);
      elements += fmt::format("const auto v{0} = run{0}[i];\n", i);
      continue;
    }
    before += fmt::format("Run<{1}, width> run{0};\n", i, dtype);
    if (i == inputs.size()) elements += steps;
    elements += fmt::format("run{}.of[i] = convert<{}>({});\n", i, dtype, results[i - inputs.size()]);
    after += fmt::format("runs.write({0}, run{0});\n", i);
  }
  const std::string chain = fmt::format(R"({}struct Chain {{
static constexpr int operands = {}, width = {};
static __device__ void run(const Thread& thread, const Runs<operands, width>& runs, uint64 setting) {{
{}#pragma unroll
for (int i = 0; i < width; ++i) {{
const int64 position = runs.position + i;
{}}}
{}}}
}};
)",
                                        definitions, operands.size(), width, before, elements, after);
  const std::int64_t columns = space.walk.columns();
  const std::int64_t runs_per_row = ceil_div(columns, width);
  return {gpu, fmt::format("Map<Chain, {}>", space.type()),
          Fields(setting, space, divisor(runs_per_row), pointers),
          blocks_for(columns == 0 ? 0 : space.count() / columns * runs_per_row), chain};
}

}  // namespace engine::cuda
