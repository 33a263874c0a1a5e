"""What flies: frames in, boxes out. Nothing here imports torch or ModelOpt."""
