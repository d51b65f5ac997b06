"""The registry of measures, their intervals, and statistics over seeds."""
