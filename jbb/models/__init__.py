"""One file a model: its parameters, its likelihood and its groups' rates."""
