"""The in-process interface. It converts and checks input, and feeds the core."""
