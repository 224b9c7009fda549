"""Stands in for the packages that users' programs import."""
