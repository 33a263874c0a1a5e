"""Making a model faster: pruning, cheaper activations, recovery, and the search among them."""
