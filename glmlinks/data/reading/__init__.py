"""From any kind of table to clean columns, and the rows of them that a model uses."""
