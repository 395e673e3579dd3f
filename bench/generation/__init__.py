"""The parts of run_generation.py: its tasks, their export, and the process of an engine."""
