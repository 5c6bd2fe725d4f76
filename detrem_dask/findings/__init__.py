"""From modules to findings: traits, gene sets and replication."""
