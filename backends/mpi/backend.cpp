// Joining a job, and leaving it.
#include "engine/graph/backend.hpp"

#include <cstdlib>

#include "core/fail.hpp"
#include "engine/mpi.hpp"
#include "mpi/transport.hpp"
#include "platform/process.hpp"

namespace engine::mpi {

namespace {

MPI_Comm handed_over = MPI_COMM_NULL;
bool has_connected = false;
std::uint64_t forks_of_rank = 0;

bool is_initialized() {
  int initialized = 0;
  MPI_Initialized(&initialized);
  return initialized != 0;
}

/// On its own, MPI_Init would start a helper process.
bool was_launched() {
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

/// MPI_Finalize waits for all ranks. After a failure it is left out, which makes the launcher end the job.
void finalize_unless_failed(int status, void* job) {
  if (detail::fork_count() != forks_of_rank) return;  // a child inherits the handler, but is no rank
  int finalized = 0;
  MPI_Finalized(&finalized);
  auto& transport = *static_cast<MpiTransport*>(job);
  if (status != 0) transport.give_up(fmt::format("it exits with status {}", status));
  if (finalized == 0 && transport.leave()) MPI_Finalize();
}

/// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
void leave_when_finalized(MpiTransport& transport) {
  const auto leave = [](MPI_Comm, int, void* job, void*) {
    static_cast<MpiTransport*>(job)->leave();
    return MPI_SUCCESS;
  };
  int key = 0;
  check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, leave, &key, nullptr));
  check(MPI_Comm_set_attr(MPI_COMM_SELF, key, &transport));
}

Transport* connect() {
  has_connected = true;
  const bool is_ours = !is_initialized();
  if (is_ours && !was_launched()) return nullptr;
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (finalized != 0) detail::fail<RuntimeError>("the job cannot be joined after MPI_Finalize");
  int level = 0;
  check(is_ours ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level)
                : MPI_Query_thread(&level));
  // Never destroyed: MPI may still refer to its memory.
  auto* transport = new MpiTransport(handed_over != MPI_COMM_NULL ? handed_over : MPI_COMM_WORLD,
                                     level >= (is_ours ? MPI_THREAD_SERIALIZED : MPI_THREAD_MULTIPLE));
  leave_when_finalized(*transport);
  forks_of_rank = detail::fork_count();
  if (is_ours) on_exit(finalize_unless_failed, transport);
  return transport;
}

}  // namespace
}  // namespace engine::mpi

void engine::dist::use_communicator(MPI_Comm communicator) {
  if (!mpi::is_initialized()) detail::fail<RuntimeError>("use_communicator: call MPI_Init first");
  if (mpi::has_connected)
    detail::fail<RuntimeError>(
        "use_communicator: the job has been joined already; call this before anything that needs it");
  if (communicator == MPI_COMM_NULL) detail::fail("use_communicator: the communicator is null");
  mpi::handed_over = communicator;
}

engine::Backend engine_mpi_backend() {
  return {.name = "mpi",
          .description = "collectives between the processes that mpirun starts",
          .connect = engine::mpi::connect};
}
