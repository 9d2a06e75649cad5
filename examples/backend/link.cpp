#include <engine/graph/backend.hpp>

ENGINE_LINK_BACKEND(sorter_backend);
