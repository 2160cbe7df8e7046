"""Training steps and attention's backward pass, for the suite `training`."""
