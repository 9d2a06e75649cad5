// Chooses the reader or writer for a file.
#include "core/text.hpp"
#include "engine/io/tensor_files.hpp"
#include "io/formats.hpp"
#include "io/json/json.hpp"
#include "io/numpy/npy.hpp"

namespace engine {

using namespace detail;

namespace {

using Path = std::filesystem::path;

constexpr const char* graph_key = "engine.graph";

bool is_our_key(std::string_view key) { return key.starts_with("engine."); }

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
        std::ranges::find(formats, lower_case(utf8_of(path.extension())), &Format<Function>::extension);
    if (format == formats.end()) {
      fail<FileError>("to {} the name must end in one of {}", what,
                      join(formats, std::mem_fn(&Format<Function>::extension)));
    }
    return format->function(path, arguments...);
  });
}

/// A save replaces the model before its external data, so if the model has stayed, the data belongs to it.
Graph read_onnx_files(const Path& path, const LoadOptions& options) {
  std::error_code missing;
  const auto written = last_write_time(path, missing);
  Graph graph = read_onnx(path, options);
  if (last_write_time(path, missing) != written) fail<FileError>("the file changed while it was being read");
  return graph;
}

void refuse_foreign_format(const Path& path) {
  about_file(path, [&] {
    if (const std::optional<std::string_view> meaning = foreign_format(path))
      fail<FileError>("this file is {}", *meaning);
  });
}

Graph read_json(const Path& path, const LoadOptions& /*options*/) {
  return read_graph_json(read_bytes(InputFile(path)).bytes, {});
}

Graph read_native(const Path& path, const LoadOptions& /*options*/) {
  const std::optional<Graph> graph = graph_in(read_safetensors(path));
  if (!graph) fail<FileError>("this file holds tensors but no graph, so it is not a model");
  return *graph;
}

/// Reading the text back ensures that no file is written which would not open.
GraphDocument checked_document(const Graph& graph, bool embed_weights) {
  GraphDocument document = write_graph_json(with_dumps_released(graph), embed_weights);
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

// The graph's metadata are the file's, where other tools look for them, unless they have a key like ours.

TensorFile detail::native_content(const Graph& graph) {
  TensorFile content;
  std::map<std::string, std::string> inner;
  for (const auto& [key, value] : graph.metadata()) (is_our_key(key) ? inner : content.metadata)[key] = value;
  const GraphDocument document =
      checked_document(content.metadata.empty() ? graph : graph.with_metadata(inner), false);
  content.tensors = document.tensors;
  content.metadata[graph_key] = document.text;
  return content;
}

std::optional<Graph> detail::graph_in(const TensorFile& content) {
  const auto text = content.metadata.find(graph_key);
  if (text == content.metadata.end()) return std::nullopt;
  const Graph graph = read_graph_json(text->second, content.tensors);
  std::map<std::string, std::string> metadata = graph.metadata();
  for (const auto& [key, value] : content.metadata) {
    if (!is_our_key(key)) metadata[key] = value;
  }
  return metadata == graph.metadata() ? graph : graph.with_metadata(metadata);
}

Tensor load_tensor(const Path& path) {
  return by_extension<Tensor(const Path&)>(
      path, "load a tensor",
      {{".npy", [](const Path& file) { return decode_npy(read_bytes(InputFile(file))); }},
       {".pb", read_onnx_tensor}});
}

void save_tensor(const Tensor& tensor, const Path& path) {
  by_extension<void(const Path&, const Tensor&)>(path, "save a tensor", {{".npy", write_npy}}, tensor);
}

const Tensor& TensorFile::at(const std::string& name) const {
  if (const auto reason = skipped.find(name); reason != skipped.end())
    fail<FileError>("array '{}': {}", name, reason->second);
  if (!tensors.contains(name)) {
    fail<FileError>("no array is named '{}'; there are {}", name,
                    join(tensors, [](const auto& entry) { return entry.first; }));
  }
  return tensors.at(name);
}

TensorFile load_tensor_file(const Path& path) {
  return by_extension<TensorFile(const Path&)>(path, "load tensors",
                                               {{".npz", read_npz},
                                                {".safetensors", read_safetensors},
                                                {".ckpt", read_ckpt},
                                                {".json", read_shards},
                                                {".gguf", read_gguf_tensors}});
}

std::vector<std::string> save_tensor_file(const TensorFile& content, const Path& path) {
  const std::string extension = lower_case(utf8_of(path.extension()));
  TensorFile kept{content.tensors};
  std::vector<std::string> left_out;
  for (const auto& [key, value] : content.metadata) {
    if (extension == ".safetensors" || (extension == ".ckpt" && is_our_key(key))) {
      kept.metadata[key] = value;
    } else {
      left_out.push_back(key);
    }
  }
  by_extension<void(const Path&, const TensorFile&)>(
      path, "save tensors",
      {{".npz", [](const Path& file, const TensorFile& all) { write_npz(file, all.tensors); }},
       {".safetensors", write_safetensors},
       {".ckpt", [](const Path& file, const TensorFile& all) { write_ckpt(file, all); }}},
      kept);
  return left_out;
}

NamedTensors load_tensors(const Path& path) { return load_tensor_file(path).tensors; }
void save_tensors(const NamedTensors& tensors, const Path& path) { save_tensor_file({tensors}, path); }

std::pair<std::string, std::string> detail::labels_entry(const std::string& port, const Strings& labels) {
  return {"labels." + port, Json(labels).dump(-1, ' ', false, Json::error_handler_t::replace)};
}

Strings labels_of(const Graph& graph, const std::string& port) {
  const std::string key = labels_entry(port, {}).first;
  const std::map<std::string, std::string> metadata = graph.metadata();
  Strings labels;
  if (!metadata.contains(key)) return labels;
  const JsonDocument document(metadata.at(key));
  for (const Json& label : as_array(document.root(), key)) labels.push_back(as_string(label, key));
  return labels;
}

Graph load_onnx(const Path& path, const LoadOptions& options) {
  refuse_foreign_format(path);
  return with_dumps_confined(about_file(path, [&] { return read_onnx_files(path, options); }),
                             options.dump_folder);
}

Graph load(const Path& path, const LoadOptions& options) {
  refuse_foreign_format(path);
  const Graph graph = by_extension<Graph(const Path&, const LoadOptions&)>(path, "load a model",
                                                                           {{".onnx", read_onnx_files},
                                                                            {".safetensors", read_native},
                                                                            {".json", read_json},
                                                                            {".mindir", read_mindir}},
                                                                           options);
  return with_dumps_confined(graph, options.dump_folder);
}

bool is_model_file(const Path& path) {
  const std::string extension = lower_case(utf8_of(path.extension()));
  return about_file(path, [&] {
    if (extension == ".safetensors") return read_safetensors_metadata(path).contains(graph_key);
    return extension == ".json" ? !is_shard_index(path)
                                : extension == ".onnx" || extension == ".mindir" || extension == ".ort";
  });
}

void save(const Graph& graph, const Path& path) {
  by_extension<void(const Path&, const Graph&)>(path, "save a model",
                                                {{".safetensors", write_native},
                                                 {".json", write_json},
                                                 {".onnx", write_onnx},
                                                 {".mindir", write_mindir}},
                                                graph);
}

}  // namespace engine
