"""A worker's side of an MPI pool: joining the job, `spmd.comm`, and messages over MPI."""
