"""`typedtensor lsp`: the language server."""
