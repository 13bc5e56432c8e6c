"""Data directories that every later version must open, and the program that writes them."""
