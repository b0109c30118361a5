"""How often values occur, alone and together."""
