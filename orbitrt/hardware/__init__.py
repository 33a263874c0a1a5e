"""The machine underneath: its timer, and what a Jetson says about itself."""
