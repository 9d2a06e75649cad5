// Writes the page's model: an untrained network that sorts points of the plane into two classes.
#include <engine/engine.hpp>

using namespace engine;

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  seed_random(1);
  nn::SequentialCell net(nn::Dense(2, 64), nn::ReLU(), nn::Dense(64, 64), nn::ReLU(), nn::Dense(64, 2));
  save(trace(net, {{"points", {DType::float32, {"batch", 2}}}}), argv[1]);
}
