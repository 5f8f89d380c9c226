"""ociwrap's own commands. They are off the path of `create`, so they may import anything."""
