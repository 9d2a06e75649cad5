#include "engine/graph/backend.hpp"

ENGINE_LINK_BACKEND(engine_onednn_backend);
