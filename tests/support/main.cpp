#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <iostream>
#include <utility>

#include "support/system.hpp"

namespace {

int passed = 0;
int failed = 0;
int skipped = 0;
const char* reason_to_skip = nullptr;
int skipped_midway = 0;

struct Tally : doctest::IReporter {
  explicit Tally(const doctest::ContextOptions& /*options*/) {}
  void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
    const char* reason = std::exchange(reason_to_skip, nullptr);
    if (reason == nullptr || stats.numAssertsFailedCurrentTest > 0)
      return void(++(stats.testCaseSuccess ? passed : failed));
    std::cout << "skipped: " << reason << '\n';
    ++skipped;
    ++skipped_midway;
  }
  void test_case_skipped(const doctest::TestCaseData& /*test*/) override { ++skipped; }

  void report_query(const doctest::QueryData& /*query*/) override {}
  void test_run_start() override {}
  void test_run_end(const doctest::TestRunStats& /*stats*/) override {}
  void test_case_start(const doctest::TestCaseData& /*test*/) override {}
  void test_case_reenter(const doctest::TestCaseData& /*test*/) override {}
  void test_case_exception(const doctest::TestCaseException& /*exception*/) override {}
  void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData& /*assertion*/) override {}
  void log_message(const doctest::MessageData& /*message*/) override {}
};

}  // namespace

REGISTER_LISTENER("tally", 1, Tally);

// doctest cannot skip a test that has begun. It sees a failure, and the tally knows better.
void skip_test(const char* reason) {
  reason_to_skip = reason;
  throw doctest::detail::TestFailureException();
}

int main(int argc, char** argv) {
  const int status = doctest::Context(argc, argv).run();
  std::cout << passed << " passed, " << failed << " failed";
  if (skipped > 0) std::cout << ", " << skipped << " skipped";
  std::cout << '\n';
  return skipped_midway > 0 && failed == 0 ? 0 : status;
}
