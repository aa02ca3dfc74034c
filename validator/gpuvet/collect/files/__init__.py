"""Facts about programs, wheels, folders and images. Their files are read, and never run or loaded."""
