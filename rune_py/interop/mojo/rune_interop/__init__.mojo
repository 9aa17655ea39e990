"""The Mojo half of `rune_py.load`. Each kernel's generated module imports it."""
