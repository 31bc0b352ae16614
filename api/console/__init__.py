"""The console: pages that the server renders from the same operations as the API.

A module in `pages` declares its pages, `templates` draws them and `static` brings them to life.
Pages only read. Every change goes from the browser to the REST API.
"""
