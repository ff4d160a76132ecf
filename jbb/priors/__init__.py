"""Prior distributions: the families, their supports, and how users give them."""
