"""A package, so that its one browser is closed before any other test runs."""
