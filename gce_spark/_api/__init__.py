"""The public functions. Input is checked here, once; the commands and adapters only call them."""
