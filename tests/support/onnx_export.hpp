#pragma once

#include "support/testing.hpp"

/// Saves the graph as ONNX, loads it again and checks its results. If ENGINE_EXPORTED_CASES names a folder,
/// the case stays there for `tools/dev reference export`, which gives it to ONNX's checker and ONNX Runtime.
void check_export(const std::string& name, const Graph& graph, const Tensors& inputs, const Tensors& expected,
                  double tolerance = 1e-6);
