"""A problem, the engines that solve it, and what is computed from their points."""
