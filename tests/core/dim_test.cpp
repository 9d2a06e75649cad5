#include <cmath>
#include <random>

#include "support/testing.hpp"

TEST_CASE("symbolic sizes have a normal form") {
  const Dim n = "n";
  const Dim m = "m";
  CHECK(n + n == 2 * n);
  CHECK((n + 1) * (n - 1) == n * n - 1);
  CHECK(n * m * 12 / (4 * m) == 3 * n);
  CHECK((n * m + n) / (m + 1) == n);
  CHECK((n / 2) / 3 == n / 6);
  CHECK(max(n, 0) == n);
  CHECK(broadcast(n, min(n, 512)) == n);
  CHECK(differ(n + 1, n));
  CHECK_FALSE(differ(n, m));
  CHECK_FAILS(ValueError, "'n' is not known", n.value());
}

TEST_CASE("a simplified expression evaluates as the original, and its text parses back") {
  std::mt19937 random(3);
  for (int trial = 0; trial < 400; ++trial) {
    const std::int64_t n = random() % 9;
    const std::int64_t m = random() % 9;
    std::vector<std::pair<Dim, std::int64_t>> pool{{"n", n}, {"m", m}, {2, 2}, {3, 3}, {-5, -5}};
    for (int step = 0; step < 7; ++step) {
      const auto [a, x] = pool[random() % pool.size()];
      const auto [b, y] = pool[random() % pool.size()];
      const auto choice = random() % 6;
      if (choice == 0) pool.emplace_back(a + b, x + y);
      if (choice == 1) pool.emplace_back(a - b, x - y);
      if (choice == 2) pool.emplace_back(a * b, x * y);
      if (choice == 3) pool.emplace_back(min(a, b), std::min(x, y));
      if (choice == 4) pool.emplace_back(max(a, b), std::max(x, y));
      if (choice == 5 && y != 0)
        pool.emplace_back(a / b, std::floor(static_cast<double>(x) / static_cast<double>(y)));
      const auto& [dim, expected] = pool.back();
      INFO(to_string(dim));
      CHECK(dim.substitute({{"n", n}, {"m", m}}).value() == expected);
      CHECK(Dim::parse(to_string(dim)) == dim);
    }
  }
}

TEST_CASE("malformed and runaway size expressions are refused") {
  CHECK_FAILS(ValueError, "position 4", Dim("n +"));
  CHECK_FAILS(ValueError, "nests deeper", Dim::parse(std::string(100000, '(')));
  CHECK_FAILS(ValueError, "64 bits", Dim(INT64_MAX) + 1);
  const auto square_repeatedly = [] {
    for (Dim dim = "n + m + 1";;) dim = dim * dim;
  };
  CHECK_FAILS(ValueError, "factors", square_repeatedly());
}
