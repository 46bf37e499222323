"""The pose of a hand from a depth image (Tompson, Stein, LeCun and Perlin, 2014)."""
