"""The kinds of model. Each has named blocks of parameters, and its own solver."""
