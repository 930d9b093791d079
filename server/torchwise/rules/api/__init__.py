"""Names, keywords and results of torch that are misspelt, outdated or misread (TW9xx)."""
