"""`orbitrt bench`: reports for a design review."""
