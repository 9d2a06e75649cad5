#include <engine/graph/backend.hpp>

ENGINE_LINK_BACKEND(engine_simd_backend);
