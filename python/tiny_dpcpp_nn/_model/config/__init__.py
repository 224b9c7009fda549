"""Turns the loose configs that users write into validated, frozen specs."""
