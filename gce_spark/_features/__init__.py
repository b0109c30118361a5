"""The families of features, each in a folder, and the steps that loop over them."""
