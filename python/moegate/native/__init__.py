"""Runs the router, the experts and the rest of a model in this process, on the compiled code."""
