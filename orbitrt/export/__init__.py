"""From a model file to a checked bundle."""
