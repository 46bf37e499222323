"""Attributes from pose-aligned parts (Zhang, Paluri, Ranzato, Darrell and Bourdev, 2014)."""
