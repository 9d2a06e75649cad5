# The page and all that it loads land in this folder of the build. engine.js has the C API's functions.
exported = []
foreach name : ['last_error', 'model_load', 'model_free', 'session_create', 'session_run', 'session_free',
                'trainer_create', 'trainer_step', 'trainer_model', 'trainer_free']
  exported += '_engine_' + name
endforeach

make_model = executable('make_model', 'make_model.cpp', dependencies: engine_dep, link_args: program_link_args)
alias_target('page',
  executable('engine', dependencies: [engine_dep, engine_simd_dep], link_args: [
    '--no-entry', '-sMODULARIZE', '-sEXPORT_ES6', '-sENVIRONMENT=web',
    '-sEXPORTED_FUNCTIONS=' + ','.join(exported + ['_malloc']),
    '-sEXPORTED_RUNTIME_METHODS=FS,UTF8ToString,stringToNewUTF8,getValue,HEAP32,HEAP64,HEAPF32']),
  custom_target('model.onnx', output: 'model.onnx', command: [make_model, '@OUTPUT@']),
  import('fs').copyfile('index.html'),
  import('fs').copyfile('page.js'))
