"""The GPU side of the runtime: kernels, memory, and one graph launch for each frame."""
