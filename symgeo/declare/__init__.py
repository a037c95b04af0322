"""What users declare: manifolds, processes and the quantities derived from them."""
