#pragma once

#include <fmt/format.h>

#include "support/testing.hpp"

inline constexpr bool lacks_mpi = HAS_MPI == 0;

/// The ranks talk through shared memory, and to mpirun on loopback.
inline Finished run_job(int ranks, const std::vector<std::string>& program, const std::string& folder = {},
                        bool outlives_failure = false) {
  std::vector<std::string> command{
      "env",
      "ENGINE_TEST_FOLDER=" + folder,
      "OMPI_MCA_pml=ob1",
      "OMPI_MCA_btl=self,vader",
      "OMPI_MCA_oob_tcp_if_include=lo",
      "OMPI_MCA_odls_base_sigkill_timeout=0",
      fmt::format("OMPI_MCA_orte_allowed_exit_without_sync={:d}", outlives_failure),
      "mpirun",
      "--allow-run-as-root",
      "--oversubscribe",
      "--timeout",
      "200",
      "-n",
      std::to_string(ranks)};
  command.insert(command.end(), program.begin(), program.end());
  return run_program(command);
}

inline void check_passes(const Finished& job, int ranks) {
  INFO(job.out, job.err);
  CHECK_EQ(occurrences(job.out, " passed, 0 failed"), ranks);
  CHECK_FALSE(contains(job.out, "\n0 passed"));
}
