"""A deterministic simulation of a server: the real engine, driver, sessions and operations, with
a simulated store, clock, network, workers and users. One seed decides everything."""
