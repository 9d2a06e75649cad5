// What the files in version1/ were written from. Neither they nor this may change.
#pragma once

#include "support/testing.hpp"

/// Fits w to 2 by (w - 2)^2, in four steps per epoch.
struct StoredTraining {
  nn::Dense net{1, 1, {.has_bias = false, .weight_init = init::zeros()}};
  train::Model model{net,
                     nn::MSELoss(),
                     optim::Momentum(net.trainable_params(), 0.1, 0.9),
                     {.loss_scale_manager = train::DynamicLossScaleManager(8, 2, 3)}};
  train::Dataset data{{ones({4, 1}), full({4, 1}, 2)}};
};
