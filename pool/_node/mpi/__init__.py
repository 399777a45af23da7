"""Starting workers as MPI ranks. Runs in a supervisor, and in the launcher's children."""
