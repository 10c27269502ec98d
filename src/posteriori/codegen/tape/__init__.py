"""Running a graph at many points without compiling it, as a list of calls to stored routines."""
