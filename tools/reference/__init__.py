"""The generated pages of docs/reference. Each module's `page()` returns one of them."""
