"""Reading files, inferring questions and splitting rows."""
