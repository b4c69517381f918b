"""Export of a fitted model as a script in plain PennyLane, or as OpenQASM 3."""
