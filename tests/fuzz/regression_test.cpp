#include "exercise.hpp"
#include "support/testing.hpp"

TEST_CASE("each of the kept fuzzing inputs runs or is refused, as its folder says") {
  for (const bool runs : {false, true}) {
    const std::filesystem::path folder = SOURCE_FOLDER "/tests/fuzz";
    for (const auto& file : std::filesystem::directory_iterator(folder / (runs ? "accepted" : "refused"))) {
      CAPTURE(file.path().string());
      CHECK(exercise(file) == runs);
    }
  }
}
