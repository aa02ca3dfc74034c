"""What runs inside a user's image, on the portable Python: the checks, the inspection and the steps."""
