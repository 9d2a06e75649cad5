#include <dlpack/dlpack.h>

#ifndef DLPACK_MAJOR_VERSION
// What DLPack 1 adds, for systems whose header is older.
#define DLPACK_MAJOR_VERSION 1
#define DLPACK_MINOR_VERSION 0
#define DLPACK_FLAG_BITMASK_READ_ONLY 1U
struct DLManagedTensorVersioned {
  struct {
    uint32_t major, minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned*);
  uint64_t flags;
  DLTensor dl_tensor;
};
#endif

#include <engine/interop/dlpack.hpp>
#include <engine/interop/eigen.hpp>

#include "support/testing.hpp"

TEST_CASE("a DLPack export shares the elements, and keeps them alive") {
  DLManagedTensor* exported = to_dlpack(transpose(values({1, 2, 3, 4, 5, 6}, {2, 3})));
  const DLTensor& seen = exported->dl_tensor;
  CHECK(seen.device.device_type == kDLCPU);
  CHECK(std::tuple(seen.dtype.code, seen.dtype.bits, seen.dtype.lanes) == std::tuple(kDLFloat, 32, 1));
  CHECK(std::vector(seen.shape, seen.shape + seen.ndim) == std::vector<std::int64_t>{3, 2});
  CHECK(static_cast<float*>(seen.data)[2 * seen.strides[0] + seen.strides[1]] == 6);
  exported->deleter(exported);

  for (const DType dtype : {DType::boolean, DType::int8, DType::uint64, DType::float16, DType::bfloat16}) {
    const Tensor original = values({1, 0}, dtype);
    const Tensor back = from_dlpack(to_dlpack(original));
    CHECK(back.data() == original.data());
    CHECK_SAME(back, original);
  }
}

TEST_CASE("a DLPack import honours the offset, and calls the deleter once, also when it is refused") {
  std::array<std::int32_t, 3> memory{7, 8, 9};
  std::int64_t size = 2;
  int deletions = 0;
  DLManagedTensor managed{{memory.data(), {kDLCPU, 0}, 1, {kDLInt, 32, 1}, &size, nullptr, 4},
                          &deletions,
                          [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  Tensor view = flip(from_dlpack(&managed), 0);
  CHECK_SAME(view, values({9, 8}, DType::int32));
  CHECK(deletions == 0);
  view = {};
  CHECK(deletions == 1);
  managed.dl_tensor.dtype.lanes = 4;
  CHECK_FAILS(TypeError, "4 lanes", from_dlpack(&managed));
  CHECK(deletions == 2);
}

TEST_CASE("a versioned DLPack tensor keeps its read-only flag") {
  std::array<float, 2> memory{7, 8};
  std::int64_t size = 2;
  int deletions = 0;
  DLManagedTensorVersioned managed{
      {1, 9},
      &deletions,
      [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); },
      DLPACK_FLAG_BITMASK_READ_ONLY,
      {memory.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, nullptr, 0}};
  {
    const Tensor shared = from_dlpack(&managed);
    CHECK(shared.data() == memory.data());
    CHECK_FAILS(ValueError, "read-only", clamp_(shared, 0, 1));
    CHECK(from_dlpack(to_dlpack_versioned(shared)).is_read_only());
    clamp_(from_dlpack(to_dlpack(shared)), 0, 1);
    CHECK_SAME(shared, values({7, 8}));
  }
  CHECK(deletions == 1);
  managed.flags = 0;
  clamp_(from_dlpack(&managed), 0, 1);
  CHECK(memory == std::array<float, 2>{1, 1});
  managed.version.major = 2;
  CHECK_FAILS(UnsupportedError, "DLPack 2", from_dlpack(&managed));
  CHECK(deletions == 3);
}

TEST_CASE("Eigen's matrices and tensors view each other") {
  Eigen::Matrix<float, 2, 3> matrix{{1, 2, 3}, {4, 5, 6}};
  CHECK_SAME(from_eigen(matrix), values({1, 2, 3, 4, 5, 6}, {2, 3}));
  CHECK_SAME(from_eigen(matrix.transpose()), values({1, 4, 2, 5, 3, 6}, {3, 2}));
  CHECK_SAME(from_eigen(matrix.row(1)), values({4, 5, 6}));
  CHECK_FAILS(ValueError, "read-only", clamp_(from_eigen(std::as_const(matrix)), 3, 5));
  clamp_(from_eigen(matrix.rightCols(2)), 3, 5);
  CHECK(matrix == Eigen::Matrix<float, 2, 3>{{1, 3, 3}, {4, 5, 5}});

  const Tensor tensor = values({1, 2, 3, 4}, {2, 2});
  to_eigen<float>(transpose(tensor))(0, 1) = 9;
  CHECK_SAME(tensor, values({1, 2, 9, 4}, {2, 2}));
  CHECK(to_eigen<float>(flip(select(tensor, 1, 0), 0))(0, 0) == 9);
  CHECK_FAILS(TypeError, "float64", to_eigen<double>(tensor));
  CHECK_FAILS(ValueError, "a vector or a matrix", to_eigen<float>(ones({1, 1, 1})));
}
