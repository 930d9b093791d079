"""Rules: one a file, each with its page, its check, its message and its fixes."""
