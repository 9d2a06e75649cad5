// Chooses the reader or writer for a file.
#include "core/npy.hpp"
#include "core/text.hpp"
#include "engine/io/tensor_files.hpp"
#include "io/formats.hpp"

namespace engine {

using namespace detail;

namespace {

using Path = std::filesystem::path;

constexpr const char* graph_key = "engine.graph";

template <class Function>
struct Format {
  std::string_view extension;
  Function* function;
};

template <class Function, class... Arguments>
auto by_extension(const Path& path, std::string_view what, std::initializer_list<Format<Function>> formats,
                  const Arguments&... arguments) {
  return about_file(path, [&] {
    const auto* format =
        std::ranges::find(formats, lower_case(path.extension().string()), &Format<Function>::extension);
    if (format == formats.end()) {
      fail<FileError>("to {} the name must end in one of {}", what,
                      join(formats, std::mem_fn(&Format<Function>::extension)));
    }
    return format->function(path, arguments...);
  });
}

Graph read_native(const Path& path, const LoadOptions& /*options*/) {
  const std::optional<Graph> graph = graph_in(read_safetensors(path));
  if (!graph) fail<FileError>("this file holds tensors but no graph, so it is not a model");
  return *graph;
}

/// Reading the text back ensures that no file is written which would not open.
GraphDocument checked_document(const Graph& graph, bool embed_weights) {
  GraphDocument document = write_graph_json(graph, embed_weights);
  with_context([&] { read_graph_json(document.text, document.tensors); },
               [] { return "this graph cannot be saved"; });
  return document;
}

void write_native(const Path& path, const Graph& graph) { write_safetensors(path, native_content(graph)); }

void write_json(const Path& path, const Graph& graph) {
  const GraphDocument document = checked_document(graph, true);
  AtomicFile file(path);
  file.write(document.text);
  file.commit();
}

}  // namespace

Safetensors detail::native_content(const Graph& graph) {
  const GraphDocument document = checked_document(graph, false);
  return {document.tensors, {{graph_key, document.text}}};
}

std::optional<Graph> detail::graph_in(const Safetensors& content) {
  const auto text = content.metadata.find(graph_key);
  if (text == content.metadata.end()) return std::nullopt;
  return read_graph_json(text->second, content.tensors);
}

Tensor load_tensor(const Path& path) {
  return by_extension<Tensor(const Path&)>(
      path, "load a tensor",
      {{".npy", [](const Path& file) { return decode_npy(map_file(file)).clone(); }},
       {".pb", read_onnx_tensor}});
}

void save_tensor(const Tensor& tensor, const Path& path) {
  by_extension<void(const Path&, const Tensor&)>(path, "save a tensor", {{".npy", write_npy}}, tensor);
}

NamedTensors load_tensors(const Path& path) {
  return by_extension<NamedTensors(const Path&)>(
      path, "load tensors",
      {{".npz", read_npz},
       {".safetensors", [](const Path& file) { return read_safetensors(file).tensors; }},
       {".ckpt", [](const Path& file) { return read_ckpt(file).tensors; }}});
}

void save_tensors(const NamedTensors& tensors, const Path& path) {
  by_extension<void(const Path&, const NamedTensors&)>(
      path, "save tensors",
      {{".npz", write_npz},
       {".safetensors", [](const Path& file, const NamedTensors& all) { write_safetensors(file, {all}); }},
       {".ckpt", [](const Path& file, const NamedTensors& all) { write_ckpt(file, {all}); }}},
      tensors);
}

Graph load(const Path& path, const LoadOptions& options) {
  return by_extension<Graph(const Path&, const LoadOptions&)>(
      path, "load a model",
      {{".onnx", read_onnx},
       {".safetensors", read_native},
       {".json",
        [](const Path& file, const LoadOptions&) { return read_graph_json(map_file(file).bytes, {}); }},
       {".mindir", read_mindir}},
      options);
}

bool is_model_file(const Path& path) {
  const std::string extension = lower_case(path.extension().string());
  if (extension != ".safetensors")
    return extension == ".onnx" || extension == ".json" || extension == ".mindir";
  return about_file(path, [&] { return read_safetensors(path).metadata.contains(graph_key); });
}

void save(const Graph& graph, const Path& path) {
  by_extension<void(const Path&, const Graph&)>(
      path, "save a model", {{".safetensors", write_native}, {".json", write_json}, {".onnx", write_onnx}},
      graph);
}

}  // namespace engine
