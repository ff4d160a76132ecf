"""The `jbb` command. JAX is imported only once a command runs."""
