/// @file
/// For a host that uses MPI itself.
#pragma once

#include <mpi.h>

namespace engine::dist {

/// Makes the job the ranks of this communicator, in place of MPI_COMM_WORLD. Call it after MPI_Init and
/// before anything else that needs the job. The library works on a duplicate, until the host's MPI_Finalize.
/// Transfers overlap with computing only under MPI_THREAD_MULTIPLE.
void use_communicator(MPI_Comm communicator);

}  // namespace engine::dist
