"""The fault test: stock clients on a cluster that is being broken. Try `tests/run faults -h`."""
