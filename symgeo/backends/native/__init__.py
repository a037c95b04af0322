"""Machine code for the compiled backend: printed as LLVM's IR, compiled once and kept on disk."""
