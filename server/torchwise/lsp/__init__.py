"""The language server. Only this package speaks LSP."""
