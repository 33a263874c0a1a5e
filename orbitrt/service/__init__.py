"""`orbitrt serve`: the on-board loop. Nothing here needs the ground libraries."""
