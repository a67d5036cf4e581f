// Joins its job, passes a barrier and exits, as bench/start does in Go.
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
  int rank, n;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &n);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  if (rank == 0) printf("{\"ranks\":%d}\n", n);
  return 0;
}
