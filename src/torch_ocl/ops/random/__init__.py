"""Random numbers from the Philox generator."""
