#include <engine/graph/backend.hpp>

ENGINE_LINK_BACKEND(engine_cuda_backend);
