"""The same tasks, written once for each library.

A task is a function that takes plain lists and numbers, sets the problem up, and returns the call
to be timed. Each module runs in a process of its own, under the Python of its environment.
"""
