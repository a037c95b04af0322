"""Generic algorithms. They see a process only through its kernels."""
