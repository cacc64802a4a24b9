"""The execution of a command in its output directory: validation, the order of the stages, and the commit."""
