"""What should happen, as pure functions of the model and the time."""
