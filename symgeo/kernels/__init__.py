"""The kernel interface: all that engines know about a manifold or a process."""
