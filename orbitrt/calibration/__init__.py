"""INT8: where Q/DQ goes, its scales, the search for a mix that holds, and the gate."""
