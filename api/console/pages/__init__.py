"""Every module here has a `pages = Pages()`, and is found by itself."""
