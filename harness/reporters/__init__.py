"""The reporters that show things: on a terminal, and in a notebook."""
