#include <engine/mpi.hpp>

#include "dist/ranks.hpp"

namespace {

/// What a rank holds, which any rank can work out.
Tensor held_by(std::int64_t rank, DType dtype = DType::float32) {
  return cast(reshape(arange(dist::size() * 2 * dist::size()), {dist::size() * 2, dist::size()}) % 5 + rank,
              dtype)
      .to(test_device());
}

Tensors of_all_ranks(const std::function<Tensor(int)>& of_rank) {
  Tensors all;
  for (int rank = 0; rank < dist::size(); ++rank) all.push_back(of_rank(rank));
  return all;
}

Tensor block_of(const Tensor& x, std::int64_t axis, int rank) {
  return split(x, axis, Shape(dist::size(), x.dim(axis) / dist::size()))[rank];
}

struct Collective {
  std::string name;
  std::function<Tensor(const Tensor&)> call;
  /// A rank's result, from all the inputs.
  std::function<Tensor(const Tensors&, int rank)> definition;
};

std::vector<Collective> collectives() {
  using T = const Tensor&;
  using All = const Tensors&;
  using enum dist::Reduce;
  const int last = dist::size() - 1;
  return {
      {"sum", [](T x) { return dist::all_reduce(x); },
       [](All xs, int) { return engine::sum(stack(xs), {0}); }},
      {"mean", [](T x) { return dist::all_reduce(x, mean); },
       [](All xs, int) { return engine::mean(stack(xs), {0}); }},
      {"max", [](T x) { return dist::all_reduce(x, max); }, [](All xs, int) { return amax(stack(xs), {0}); }},
      {"min", [](T x) { return dist::all_reduce(x, min); }, [](All xs, int) { return amin(stack(xs), {0}); }},
      {"prod", [](T x) { return dist::all_reduce(x, prod); },
       [](All xs, int) { return engine::prod(stack(xs), {0}); }},
      {"all_gather", [](T x) { return dist::all_gather(x, -1); }, [](All xs, int) { return concat(xs, 1); }},
      {"reduce_scatter", [](T x) { return dist::reduce_scatter(x, 1); },
       [](All xs, int rank) { return block_of(engine::sum(stack(xs), {0}), 1, rank); }},
      {"all_to_all", [](T x) { return dist::all_to_all(x, 0, 1); },
       [](All xs, int rank) {
         return concat(of_all_ranks([&](int from) { return block_of(xs[from], 0, rank); }), 1);
       }},
      {"broadcast", [=](T x) { return dist::broadcast(x, last); }, [=](All xs, int) { return xs[last]; }},
  };
}

int next_rank() { return (dist::rank() + 1) % dist::size(); }
int previous_rank() { return (dist::rank() + dist::size() - 1) % dist::size(); }

}  // namespace

TEST_SUITE("collectives") {
  TEST_CASE("each gives what its definition does, in each dtype") {
    using enum DType;
    for (const Collective& each : collectives()) {
      for (const DType dtype : {float32, float64, float16, bfloat16, int8, uint16, int64, boolean}) {
        CAPTURE(each.name);
        CAPTURE(to_string(dtype));
        const Tensor expected =
            each.definition(of_all_ranks([&](int rank) { return held_by(rank, dtype); }), dist::rank());
        CHECK_CLOSE(each.call(held_by(dist::rank(), dtype)), expected);
        CHECK_CLOSE(compile(each.call)(held_by(dist::rank(), dtype)), expected);
      }
    }
  }

  TEST_CASE("first and second gradients are those of the sum of all ranks' results") {
    const auto input = [](int rank) {
      return Generator(rank).normal(held_by(0).shape(), 0, 1, DType::float64);
    };
    const auto loss = [](const Tensor& y, int rank) { return sum(sin(y * (rank + 1))); };
    for (const Collective& each : collectives()) {
      CAPTURE(each.name);
      Function own = [&](const Tensor& x) { return loss(each.call(x), dist::rank()); };
      Function all = [&](const Tensor& xs) {
        const Tensors inputs = of_all_ranks([&](int rank) { return select(xs, 0, rank); });
        return sum(stack(of_all_ranks([&](int rank) { return loss(each.definition(inputs, rank), rank); })));
      };
      for (int order = 1; order <= 2; ++order) {
        own = grad(own);
        all = grad(all);
        const Tensor expected = select(all(stack(of_all_ranks(input))), 0, dist::rank());
        CHECK_CLOSE(own(input(dist::rank())).tensor(), expected, 1e-10);
        CHECK_CLOSE(compile(own)(input(dist::rank())).tensor(), expected, 1e-10);
      }
    }
  }

  TEST_CASE("half floats are summed without rounding on the way") {
    const Tensor x = values({dist::rank() == 0 ? 256.0 : 1.0}, DType::bfloat16);
    CHECK_SAME(dist::all_reduce(x), values({255.0 + dist::size()}, DType::bfloat16));
  }

  TEST_CASE("a group has its own order, and leaves the other ranks out") {
    Ints ranks;
    for (int rank = dist::size() - 1; rank >= 0; --rank) {
      if (rank % 2 == dist::rank() % 2) ranks.push_back(rank);
    }
    const dist::Group group(ranks);
    const Tensor own = Tensor::from<std::int64_t>({dist::rank()});
    CHECK_EQ(dist::all_gather(own, 0, group).to_vector<std::int64_t>(),
             std::vector(ranks.begin(), ranks.end()));
    CHECK_EQ(dist::broadcast(own, static_cast<int>(ranks.back()), group).item<int>(), ranks.back());
    CHECK_FAILS(ValueError, "none twice", dist::Group({0, 0}));
    CHECK_FAILS(ValueError, "there is no rank", dist::Group({dist::size()}));
    CHECK_FAILS(ValueError, "itself", dist::send(own, dist::rank()));
    if (dist::size() == 1) return;
    CHECK_FAILS(ValueError, "not in the group",
                dist::all_reduce(own, dist::Reduce::sum, dist::Group({next_rank()})));
    CHECK_FAILS(ValueError, "do not divide", dist::reduce_scatter(own));
  }

  TEST_CASE("empty tensors, and ones that travel in several pieces") {
    CHECK_EQ(dist::all_gather(zeros({2, 0})).shape(), Shape{2 * dist::size(), 0});
    const auto large = [](int rank) {
      return reshape(arange(dist::size() * dist::size() * 140'001) % 1000 + rank, {-1, dist::size()});
    };
    const Tensors all = of_all_ranks(large);
    for (const Collective& each : collectives()) {
      CAPTURE(each.name);
      if (each.name.size() > 4 || each.name == "sum")
        CHECK(engine::all(each.call(all[dist::rank()]) == each.definition(all, dist::rank())).item<bool>());
    }
  }

  TEST_CASE("ranks send in a ring, and gradients go back round it") {
    if (dist::size() == 1) {
      CHECK_FAILS(ValueError, "there is no rank 1", dist::receive({}, DType::float32, 1));
      return;
    }
    const auto pass_on = [](const Tensor& x) {
      const Tensor token = dist::send(square(x), next_rank());
      return sum(dist::receive(x.shape(), x.dtype(), previous_rank())) * (dist::rank() + 1) + token;
    };
    const Tensor x = full({300'000}, dist::rank() + 1);
    CHECK_CLOSE(pass_on(x), number(3e5 * std::pow(previous_rank() + 1, 2) * (dist::rank() + 1)));
    CHECK_SAME(grad(pass_on)(x).tensor(), x * 2 * (next_rank() + 1));
    CHECK_SAME(compile(grad(pass_on))(x).tensor(), x * 2 * (next_rank() + 1));
  }
}

TEST_CASE("a host hands over its communicator" * doctest::test_suite("host")) {
  CHECK_FAILS(RuntimeError, "MPI_Init first", dist::use_communicator(MPI_COMM_WORLD));
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  dist::use_communicator(half);
  CHECK_EQ(dist::size(), 2);
  CHECK_EQ(dist::all_reduce(Tensor::scalar(rank)).item<int>(), rank % 2 == 0 ? 2 : 4);
  CHECK_FAILS(RuntimeError, "joined already", dist::use_communicator(half));

  Mlp alone = seeded<Mlp>();
  Mlp shared = seeded<Mlp>();
  CHECK_CLOSE(outcome_of_training(shared.set_parallel(data_parallel), own_rows(table(16).batch(8))),
              outcome_of_training(alone, table(16).batch(8)), 1e-5);
  MPI_Finalize();
  CHECK_FAILS(RuntimeError, "left the job", dist::barrier());
}

TEST_CASE("more than 2^31 elements" * doctest::test_suite("huge")) {
  const std::int64_t count = (std::int64_t{1} << 31) + 5;
  const Tensor x = Tensor::empty({count}, DType::uint8);
  const Ints places{0, count / 2, count - 1};
  for (const std::int64_t at : places) static_cast<std::uint8_t*>(x.data())[at] = at % 7 + dist::rank();
  const Tensor y = dist::broadcast(x, 1);
  for (const std::int64_t at : places) CHECK_EQ(select(y, 0, at).item<int>(), at % 7 + 1);
}
