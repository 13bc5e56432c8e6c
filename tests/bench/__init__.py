"""Measures Klamm and Apache Kafka in turn, under the same client. Run it with `tests/run bench`."""
