"""Reshapes, and operators on fewer axes."""
