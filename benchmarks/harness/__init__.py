"""The parts of bench.py: its engines, its clock, its sections and its reports."""
