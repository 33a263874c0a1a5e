"""Labelled scenes: bodies ray-traced by Mitsuba, over a painted backdrop, through a sensor."""
