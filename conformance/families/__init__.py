"""One module for each family of models: its tiny configs, and how its reference runs them."""
