"""The types that cross the network."""
