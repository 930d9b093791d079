- id: torchwise
  name: torchwise
  description: Finds PyTorch pitfalls without running your code.
  entry: torchwise check --force-exclude
  language: python
  types_or: [python, jupyter]
  # One process sees every file: it has workers of its own, and a fix can span files.
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
