"""Whether and where to compile: kernels, their cache, blocks and devices."""
