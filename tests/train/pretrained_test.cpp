// Loading PyTorch's weights, freezing, and a new head.
#include "support/testing.hpp"

namespace {

struct Backbone : nn::CellOf<Backbone> {
  nn::Embedding& embed = child<nn::Embedding>("embed", 4, 2);
  nn::BatchNorm& bn = child<nn::BatchNorm>("bn", 2);
  nn::Dense& fc = child<nn::Dense>("fc", 2, 1);
  Tensor construct(const Tensor& x) { return fc(bn(embed(x))); }
};

NamedTensors state_dict(const std::string& prefix = {}) {
  return {{prefix + "embed.weight", values({0, 0, 1, 1, 2, 3, 4, 5}, {4, 2}, DType::bfloat16)},
          {prefix + "bn.weight", values({2, 2})},
          {prefix + "bn.bias", values({0, 1})},
          {prefix + "bn.running_mean", values({1, 1})},
          {prefix + "bn.running_var", values({4, 4}, DType::float16)},
          {prefix + "bn.num_batches_tracked", values({9}, {}, DType::int64)},
          {prefix + "fc.weight", values({1, 10}, {1, 2})},
          {prefix + "fc.bias", values({0.5})}};
}

}  // namespace

TEST_CASE("a state_dict loads by PyTorch's names, under a wrapper's prefix too") {
  const TemporaryFolder folder;
  for (const char* prefix : {"", "module."}) {
    save_tensors(state_dict(prefix), folder / "model.safetensors");
    Backbone net;
    CHECK(train::load_pretrained(net, folder / "").is_complete());
    CHECK_CLOSE(net.set_train(false).invoke({values({2}, DType::int64)}).tensor(), values({31.5}, {1, 1}),
                1e-5);
  }
}

TEST_CASE("a partial match changes nothing unless it is asked for") {
  NamedTensors entries;
  for (const auto& [name, value] : state_dict())
    entries.emplace(name == "fc.bias" ? "head.bias" : name, value);
  const Backbone net;
  CHECK_FAILS(ValueError, "fc.bias", train::load_pretrained(net, entries));
  CHECK_SAME(net.bn.gamma, ones({2}));
  CHECK_FALSE(train::load_pretrained(net, entries, {.allow_partial = true}).is_complete());
  CHECK_SAME(net.bn.gamma, values({2, 2}));
  const auto rename = [](const std::string& name) { return name == "head.bias" ? "fc.bias" : name; };
  CHECK(train::load_pretrained(net, entries, {.rename = rename}).is_complete());
}

TEST_CASE("a frozen part keeps its statistics under Model::train, while a new head learns") {
  nn::SequentialCell net(nn::Dense(2, 3), nn::BatchNorm(3), nn::Dense(3, 7));
  net.freeze().replace_child("2", nn::Dense(3, 1));
  const auto copies = [&] {
    std::map<std::string, Tensor> all;
    for (const auto& [name, parameter] : net.parameters_dict()) all[name] = parameter.clone();
    return all;
  };
  const auto changed_by_training = [&] {
    const auto before = copies();
    train::Model(net, nn::MSELoss(), optim::SGD(net.trainable_params(), 0.1))
        .train(1, train::Dataset({Generator(1).normal({4, 2}), ones({4, 1})}).batch(4));
    std::string names;
    for (const auto& [name, value] : copies())
      names += all(value == before.at(name)).item<bool>() ? "" : name + ' ';
    return names;
  };
  CHECK(changed_by_training() == "2.bias 2.weight ");
  net.unfreeze("1");
  CHECK(changed_by_training() == "1.beta 1.gamma 1.moving_mean 1.moving_variance 2.bias 2.weight ");
  CHECK_FAILS(KeyError, "head", net.freeze("head"));
  CHECK_FAILS(KeyError, "head", net.replace_child("head", nn::Identity()));
}

TEST_CASE("a cell prints its tree with counts, and a SequentialCell passes tuples") {
  const std::string text = to_string(Backbone());
  for (const char* part : {"Backbone", "bn", "BatchNorm", "[4, 2]", "19"}) CHECK(contains(text, part));

  nn::SequentialCell net(nn::Lambda([](const Tensor& x) { return std::tuple(x + 1, x * 3); }), nn::L1Loss());
  CHECK_SAME(net(values({2})), number(3));
}
