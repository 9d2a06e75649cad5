# A library of its own, on the public API alone.
text_dependencies = [dependency('libpcre2-8', version: '>= 10.40', required: get_option('text')),
                     dependency('libutf8proc', required: get_option('text'))]
has_text = text_dependencies[0].found() and text_dependencies[1].found()
if not has_text
  subdir_done()
endif
text_dependencies += [fmt_dep, json_dep]

text_objects = []
foreach name, sources : {
  'tokenizer': ['chat.cpp', 'regex.cpp', 'settings.cpp', 'tokenizer/added_tokens.cpp', 'tokenizer/gguf_vocabulary.cpp',
                'tokenizer/json_reader.cpp', 'tokenizer/models.cpp', 'tokenizer/steps.cpp', 'tokenizer/tokenizer.cpp',
                'unicode.cpp'],
  'language_model': ['decoder.cpp', 'finetune.cpp', 'gguf_model.cpp', 'hugging_face.cpp', 'language_model.cpp', 'peft.cpp',
                     'quantize.cpp', 'sampler.cpp', 'session.cpp'],
  'text_c': ['../c/text.cpp'],
}
  text_objects += static_library(name + '_unit', sources, dependencies: text_dependencies,
    cpp_args: unit_args + vectorizable, kwargs: unit_settings).extract_all_objects(recursive: false)
endforeach

libraries += {'engine-text': {'objects': text_objects, 'dependencies': text_dependencies}}
