"""Tests what follows real sources into Staffa: MySQL syncs, Kafka routine loads and Flink's connectors."""
