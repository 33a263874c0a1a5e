"""The networks, in torch. Each block knows how to fold itself for inference."""

SUFFIX = ".safetensors"
