"""Starts brokers and drives stock clients, for the compatibility tests and the benchmark."""
