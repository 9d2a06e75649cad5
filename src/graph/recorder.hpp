#pragma once

#include <unordered_map>

#include "graph/ir.hpp"

namespace engine::detail {

/// Turns operator calls into nodes. The tracer and the rewriter differ only in where they put them.
class Recorder {
 public:
  explicit Recorder(Ir& ir);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  virtual ~Recorder() = default;

  /// The one that this thread's operator calls go to, or null if they run eagerly.
  static Recorder* current();

  Ir& ir() const { return ir_; }

  Tensors record(const Op& op, std::span<const Tensor> inputs, Attributes attributes);
  /// A tensor with data becomes a constant.
  ValueId value_of(const Tensor& tensor);
  /// A constant's tensor, or a traced one that stands for the value.
  Tensor tensor(ValueId value) const;

 protected:
  virtual void append(Node node) = 0;
  /// Throws unless `recording` is this recorder's.
  void require_own(std::uint64_t recording) const;
  std::uint64_t id() const { return id_; }

 private:
  Ir& ir_;
  std::uint64_t id_;
  std::unordered_map<const TensorImpl*, ValueId> constants_;
};

/// Makes a recorder this thread's current one; null suspends recording.
class RecorderScope {
 public:
  explicit RecorderScope(Recorder* recorder);
  RecorderScope(const RecorderScope&) = delete;
  RecorderScope& operator=(const RecorderScope&) = delete;
  ~RecorderScope();

 private:
  Recorder* outer_;
};

}  // namespace engine::detail
