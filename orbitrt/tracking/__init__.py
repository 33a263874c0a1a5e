"""From boxes to tracks, positions, velocities and conjunctions. It flies."""
