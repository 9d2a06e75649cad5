// Each of these ends its job, so each is a suite.
#include <csignal>
#include <thread>

#include "dist/ranks.hpp"

namespace {

/// Three epochs with a checkpoint after each step, from the checkpoint `from` if there is one.
void train_with(const std::function<void()>& at_fifth_step, const std::string& from, const std::string& to) {
  struct Fault : train::Callback {
    void step_begin(train::RunContext& run) override {
      if (run.step == 5 && dist::rank() == 1) action();
    }
    std::function<void()> action;
  } fault;
  fault.action = at_fifth_step;
  Mlp net = seeded<Mlp>();
  train::Model model(net.set_parallel(data_parallel), mean_cross_entropy(),
                     optim::Adam(net.trainable_params()));
  if (!from.empty()) model.resume(shared_file(from));
  model.train(3, own_rows(table(20).shuffle(1).batch(8)),
              {.callbacks = {fault, train::ModelCheckpoint(shared_file(""))}});
  train::save_checkpoint(net, shared_file(to));
}

}  // namespace

TEST_CASE("a rank is killed" * doctest::test_suite("killed")) {
  train_with([] { std::raise(SIGKILL); }, "", "never.safetensors");
  FAIL("the job went on");
}

TEST_CASE("the job resumes to the same result" * doctest::test_suite("recovered")) {
  train_with([] {}, "CKP-2_1.safetensors", "resumed.safetensors");
  train_with([] {}, "", "unbroken.safetensors");
  dist::barrier();
  CHECK_EQ(read_file(shared_file("resumed.safetensors")), read_file(shared_file("unbroken.safetensors")));
}

TEST_CASE("a rank throws" * doctest::test_suite("throws")) {
  const char* expected = dist::rank() == 1 ? "no more data" : "rank 1 has failed: no more data";
  CHECK_FAILS(Error, expected, train_with([] { throw FileError("no more data"); }, "", "never.safetensors"));
  CHECK_FAILS(RuntimeError, expected, dist::barrier());
}

TEST_CASE("a rank throws while its gradients are under way" * doctest::test_suite("throws late")) {
  Mlp net = seeded<Mlp>();
  net.set_parallel(data_parallel).set_comm_fusion(0);
  net.second.register_backward_hook([](const std::string&, const Value&, const Values&) {
    ensure(Tensor::scalar(dist::rank() != 1), "a bad gradient");
  });
  train::TrainOneStepCell step(net, optim::SGD(net.trainable_params()));
  CHECK_FAILS(RuntimeError, "a bad gradient", step(ones({2, 6})));
}

TEST_CASE("a rank ends early" * doctest::test_suite("leaves")) {
  dist::barrier();
  if (dist::rank() != 1)
    CHECK_FAILS(RuntimeError, "rank 1 has ended without taking part in all_reduce", dist::barrier());
}

TEST_CASE("a rank never comes" * doctest::test_suite("stuck")) {
  dist::barrier();
  dist::set_timeout(std::chrono::milliseconds(200));
  if (dist::rank() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(700));
  CHECK_FAILS(RuntimeError, "has waited 0.2 seconds for all_gather",
              dist::all_gather(ones({1}), 0, dist::Group({1, 0})));
}

TEST_CASE("ranks make different calls" * doctest::test_suite("differs")) {
  CHECK_FAILS(RuntimeError, "rank 0 is at all_reduce(float32[2]), but rank 1 at all_gather(float32[3])",
              dist::rank() == 1 ? dist::all_gather(ones({3})) : dist::all_reduce(ones({2})));
}

TEST_CASE("a receiver expects another type" * doctest::test_suite("mistyped")) {
  if (dist::rank() == 0) dist::send(ones({3}), 1);
  CHECK_FAILS(RuntimeError, "rank 0 sends float32[3], but the receiver expects int32[3]",
              dist::receive({3}, DType::int32, 1 - dist::rank()));
}

TEST_CASE("a rank's child exits" * doctest::test_suite("forks")) {
  dist::barrier();
  for (const int status : {0, 3}) CHECK(in_child([status]() -> int { std::exit(status); }) == status);
  CHECK_SAME(dist::all_reduce(number(1)), number(dist::size()));
}
