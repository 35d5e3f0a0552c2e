"""The parts of bench.py: its sides, its clock, its sections and its reports."""
